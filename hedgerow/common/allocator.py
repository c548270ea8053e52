"""How this process's freed memory is reused."""

import ctypes

from hedgerow.common.platforms import IS_LINUX

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
"""Options of `mallopt`, from malloc.h."""


def reuse_freed_memory() -> None:
    """Have glibc keep up to 256 MB that this process frees, in one arena for all its threads.

    By default it hands each minibatch's activations and each message's buffers back to the kernel, which
    must zero them for the next.
    """
    if IS_LINUX and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
        mallopt(M_ARENA_MAX, 1)
