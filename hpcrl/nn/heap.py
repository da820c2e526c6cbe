"""What a trainer calls before its first update. The runtime undoes it after a run."""

from hpcrl.runtime.heap import keep_freed_memory

__all__ = ["keep_freed_memory"]
