"""Max pools without `reduce_window`, which takes ten times as long on the CPU."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float


def overlapping_max_pool(x: Float[Array, "batch height width channels"]) -> Float[Array, "batch _ _ channels"]:
    """The 3×3 pool of stride 2 and padding 1."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    taps = [padded[:, row : row + height : 2, column : column + width : 2] for row in range(3) for column in range(3)]
    return functools.reduce(jnp.maximum, taps)


def max_pool(x: Float[Array, "batch *space channels"]) -> Float[Array, "batch *halved channels"]:
    """Halves each side of maps or volumes. An odd side loses its last cell, as in PyTorch."""
    batch, *sides, channels = x.shape
    x = x[(slice(None), *(slice(side - side % 2) for side in sides))]
    pairs = [n for side in sides for n in (side // 2, 2)]
    return x.reshape(batch, *pairs, channels).max(range(2, len(pairs) + 1, 2))
