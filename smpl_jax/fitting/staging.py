"""What a fit does differently when it is called directly, rather than under `jit`, `vmap` or `grad`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

from smpl_jax.rig import exact

_Result = TypeVar("_Result")

with jax.ensure_compile_time_eval():
    _DIRECT = get_opaque_trace_state()

# A fit is many tiny kernels, which XLA's older CPU code generator compiles in half the time. Later JAX lacks it.
_COMPILER_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def is_direct() -> bool:
    """Whether no transformation is under way, so that results are concrete arrays and may be kept."""
    return get_opaque_trace_state() == _DIRECT


def compiled(function: Callable[..., _Result], **options: Any) -> Callable[..., _Result]:
    """`jax.jit` at full float32 precision. Only an outermost `jit` may have compiler options."""

    @functools.wraps(function)
    def precise(*arguments: Any) -> _Result:
        with jax.default_matmul_precision(exact()):
            return function(*arguments)

    outermost, nested = (jax.jit(precise, compiler_options=flags, **options) for flags in (_COMPILER_OPTIONS, None))
    return functools.wraps(function)(lambda *arguments: (outermost if is_direct() else nested)(*arguments))
