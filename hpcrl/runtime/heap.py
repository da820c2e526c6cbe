"""Telling glibc's allocator whether the large blocks of one update will be wanted again by the next."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_KEPT = 2**25  # The most that glibc takes, and where its own threshold ends up with large arrays.

_is_keeping = False


def keep_freed_memory() -> None:
    """Keep freed blocks in the process. An update would otherwise pay for thousands of page faults."""
    global _is_keeping
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        mallopt(M_TRIM_THRESHOLD, 2**30)
        _is_keeping = True


def give_back_freed_memory() -> None:
    """Return freed blocks to the system, now and from now on."""
    global _is_keeping
    library = ctypes.CDLL(None)
    if _is_keeping:
        library.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_KEPT)  # glibc's own ratio.
        _is_keeping = False
    if trim := getattr(library, "malloc_trim", None):
        trim(0)
