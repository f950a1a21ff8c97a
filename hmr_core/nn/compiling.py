"""The compiler options that suit a convolutional network on this processor."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from hmr_core import programs
from smpl_jax.fitting.staging import is_direct

Result = TypeVar("Result")

# Leaves YNNPACK only the reductions, which sends matrix products and convolutions to Eigen and oneDNN.
_OLDER_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def jit_network(function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """`programs.jit` with `compiler_options()`, which JAX allows only for a call outside all transformations."""
    nested = jax.jit(function, **options)
    outermost = functools.cache(lambda: programs.jit(function, compiler_options=compiler_options(), **options))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (outermost() if is_direct() else nested)(*args, **kwargs)

    return call


@functools.cache
def compiler_options() -> dict[str, str]:
    """Returns XLA's older matrix products on x86 without AVX-512, and no options elsewhere.

    There they are a tenth faster in float32, and twice as fast in bfloat16, for which it has no instructions.
    """
    lacking = np.show_config(mode="dicts")["SIMD Extensions"].get("not found", ())
    if jax.default_backend() != "cpu" or not {"AVX512F", "X86_V4"} & set(lacking):
        return {}
    try:
        jax.jit(lambda: None, compiler_options=_OLDER_PRODUCTS).lower().compile()
    except jax.errors.JaxRuntimeError:  # The option is experimental, so any release may drop it.
        return {}
    return _OLDER_PRODUCTS
