"""What a role yields. Applications import it from here, wherever the runtime keeps it."""

from hpcrl.runtime.comm.world import IDLE, Loop, Steps

__all__ = ["IDLE", "Loop", "Steps"]
