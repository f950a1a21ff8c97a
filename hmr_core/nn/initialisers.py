"""Initial kernels that compile quickly."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array


def uniform(deviation: float) -> nn.initializers.Initializer:
    """Returns an initialiser of uniform values with mean zero and the given standard deviation."""
    return functools.partial(_draw, limit=math.sqrt(3) * deviation)


def _draw(key: Array, shape: tuple[int, ...], limit: float) -> Array:
    # `jax.random.uniform` takes the CPU compiler up to a second for each shape. This is two keyed rounds of
    # MurmurHash3's finaliser over a counter, which is random enough for weights.
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32)
    words = jax.random.key_data(key)
    for word in (words[0], words[-1]):
        bits += word
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return ((bits.astype(float) / 2.0**31 - 1) * limit).reshape(shape)
