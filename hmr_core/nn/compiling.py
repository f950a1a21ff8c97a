"""The compiler options that suit a convolutional network on this processor."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from hmr_core import programs
from smpl_jax.fitting.staging import is_direct

Result = TypeVar("Result")

_EVERY_CPU: dict[str, Any] = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
}
# Leaves YNNPACK only the reductions, which sends matrix products and convolutions to Eigen and oneDNN.
_OLDER_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def jit_network(function: Callable[..., Result], volumes: bool = False, **options: Any) -> Callable[..., Result]:
    """`programs.jit` with `compiler_options()`, which JAX allows only for a call outside all transformations."""
    nested = jax.jit(function, **options)

    @functools.cache
    def outermost() -> Callable[..., Result]:
        return programs.jit(function, compiler_options=compiler_options(volumes=volumes), **options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (outermost() if is_direct() else nested)(*args, **kwargs)

    return call


@functools.cache
def compiler_options(*, volumes: bool = False) -> dict[str, Any]:
    """Returns options for the CPU, and none for other back ends.

    Layers run in the order that needs least memory, which keeps more of it in the cache, and loops use the widest
    registers. On x86 without AVX-512, XLA's older matrix products are a tenth faster in float32, and twice as fast in
    bfloat16, but slower on `volumes`.
    """
    if jax.default_backend() != "cpu":
        return {}
    lacking = np.show_config(mode="dicts")["SIMD Extensions"].get("not found", ())
    options = _EVERY_CPU | (_OLDER_PRODUCTS if {"AVX512F", "X86_V4"} & set(lacking) and not volumes else {})
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # These options are XLA's own, so any release may drop them.
        return {}
    return options
