"""Settings that belong to a whole process, which the commands make and the libraries must not."""

import atexit
import ctypes
import functools
import gc
import logging
import mmap
import os
import platform
import sys
import threading
import warnings
from collections.abc import Callable
from typing import NoReturn

_STARTING, _SHORT_TURN = 2.5, 0.0005  # seconds
_HUGE_HEAP, _READY_HEAP, _STEP = 1 << 30, 320 << 20, 8 << 20
_MADV_HUGEPAGE, _MADV_POPULATE_WRITE = 14, 23  # from Linux's mman-common.h
# They wait for the allocator's settings: an earlier thread would get a heap of its own, and XLA's would share it.
_timers: list[threading.Timer] = []


def run_alone(main: Callable[[], int]) -> NoReturn:
    """Runs a function as the process's only work, and exits with its status.

    Imports make half a million objects and no garbage. Searching them for cycles while starting, and taking them apart
    at the exit, would cost half a second.
    """
    statuses: list[int] = []

    def settle(switch_interval: float) -> None:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(switch_interval)

    @atexit.register  # so it runs after threads have ended, and after the handlers of whatever `main` imports
    def leave() -> None:
        if statuses:
            logging.shutdown()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its products here are small, and its threads spin beside XLA's
    gc.disable()
    started = threading.Timer(_STARTING, settle, [sys.getswitchinterval()])
    sys.setswitchinterval(_SHORT_TURN)  # or a thread that reads files waits long for each turn beside the imports
    started.daemon = True
    _timers.append(started)
    statuses.append(main())
    sys.exit(statuses[0])


def prepare_process() -> None:
    """Sets up memory, messages and the compile cache."""
    import jax
    import platformdirs

    _prepare_memory()
    while _timers:
        _timers.pop().start()
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("hmr-jax") / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.005)


@functools.cache
def _prepare_memory() -> None:
    """Gives the heap huge pages, and has an idle core clear the first of them. Page faults are an eighth of a start."""
    from hmr_core.nn.allocator import keep_freed_memory

    keep_freed_memory()
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    if not (block := libc.malloc(_HUGE_HEAP + mmap.PAGESIZE)):
        return
    first = block + -block % mmap.PAGESIZE
    libc.madvise(first, _HUGE_HEAP, _MADV_HUGEPAGE)
    libc.free(ctypes.c_void_p(block))  # the heap keeps it, untouched, for what is allocated next

    def populate() -> None:
        for start in range(first, first + _READY_HEAP, _STEP):  # each step holds up whoever maps a library
            libc.madvise(start, _STEP, _MADV_POPULATE_WRITE)

    threading.Thread(target=populate, daemon=True).start()
