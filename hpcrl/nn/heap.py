"""Telling glibc's allocator that the large blocks of one update will be wanted again by the next."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Keep freed blocks in the process. An update would otherwise pay for thousands of page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 2**25)  # The most that it takes.
        mallopt(M_TRIM_THRESHOLD, 2**30)
