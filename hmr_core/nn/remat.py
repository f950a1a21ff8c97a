"""Rematerialisation that also saves memory on the CPU.

`nn.remat` orders the second forward pass by a barrier, which JAX 0.10's CPU compiler drops. It then runs all of those
passes first, and holds as much as it would have without them.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

_STATISTICS = "batch_stats"
_Apply = Callable[[Any, Array], tuple[Array, Any]]


def recomputed(layer: nn.Module, x: Array, *static: Any) -> Array:
    """Returns `layer(x, *static)`, and keeps only `x` for the backward pass, which runs the layer again."""
    if layer.is_initializing():
        return layer(x, *static)
    unbound, mutable = layer.clone(), [_STATISTICS] * layer.is_mutable_collection(_STATISTICS)

    def apply(variables: Any, x: Array) -> Any:
        return unbound.apply(variables, x, *static, mutable=mutable)

    y, changed = _forgetting(apply, layer.variables, x)
    for name, value in changed.get(_STATISTICS, {}).items():
        layer.put_variable(_STATISTICS, name, value)
    return y


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _forgetting(apply: _Apply, variables: Any, x: Array) -> tuple[Array, Any]:
    return apply(variables, x)


def _gradients(apply: _Apply, saved: tuple[Any, Array], cotangents: tuple[Array, Any]) -> Any:
    (variables, x), (gradient, _) = saved, cotangents
    x, gradient = lax.platform_dependent(x, gradient, cpu=_tied, default=lambda *pair: lax.optimization_barrier(pair))
    return jax.vjp(apply, variables, x, has_aux=True)[1](gradient)


def _tied(x: Array, gradient: Array) -> tuple[Array, Array]:
    """Makes `x` wait for the gradient, by a factor that is 1 unless the gradient is NaN anyway."""
    first = lax.slice(gradient, (0,) * gradient.ndim, (len(gradient), *(1,) * (gradient.ndim - 1)))
    return x * jnp.where(jnp.isnan(first), first, 1), gradient


_forgetting.defvjp(lambda apply, *arguments: (apply(*arguments), arguments), _gradients)
