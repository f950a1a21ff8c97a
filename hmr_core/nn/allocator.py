"""A process-wide setting that spares CPU programs their page faults."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Makes glibc keep large freed blocks for reuse. Other C libraries are left as they are.

    XLA allocates a program's scratch space anew in every call, and glibc hands blocks over 32 MB straight back to
    the kernel, so every call pays a fault for every page. The price of keeping them is that the process stays near
    its peak size. This is for an application to call, before JAX first computes: running threads are unaffected.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # Only the main arena can grow past 64 MB.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never, or a step with over 2 GB of scratch would still be handed back
