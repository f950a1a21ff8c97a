"""Telling the CPU's compiler what the others need not hear."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array


def per_back_end(*arguments: Any, cpu: Callable[..., Array], plain: Callable[..., Array]) -> Array:
    """Calls one of two equal functions, chosen when the program is lowered."""
    return lax.platform_dependent(*arguments, cpu=cpu, default=plain)


@jax.custom_vjp
@jax.jit
def computed_once(x: Array) -> Array:
    """Returns `x`, and keeps the CPU compiler from working it, or its gradient, out again for each of its uses.

    Along a chain of residual sums that takes quadratic time. JAX 0.10 drops `optimization_barrier` too early to
    help, but no version fuses across a call that it may not inline.
    """
    return per_back_end(x, cpu=_through_a_call, plain=lambda x: x)


computed_once.defvjp(lambda x: (computed_once(x), None), lambda _, gradient: (computed_once(gradient),))


def _through_a_call(x: Array) -> Array:
    with set_xla_metadata(inlineable="false"):
        return jax.jit(lambda x: x)(x)
