"""Convolving volumes on the CPU, as many tiles at a time as stay in the cache."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from hmr_core.nn.back_ends import computed_once, map_after
from hmr_core.nn.compute import widened
from hmr_core.nn.schemes import Scheme, contract, expand, fourier, mirrored, toom_cook
from hmr_core.nn.sparse import take

# Two megabytes: the arrays of a chunk stay in the cache, and each product is still worth sharing among threads.
_CHUNK_NUMBERS = 2**19


@jax.custom_vjp
def convolve_volume(
    x: Float[Array, "batch x y z inputs"], weights: Float[Array, "size size size inputs outputs"]
) -> Float[Array, "batch x y z outputs"]:
    """Convolves at stride 1 with a kernel of odd size, keeping the sides. Only the arguments are kept for gradients."""
    tiling = _Tiling(x.shape, weights.shape)
    scheme, kernel, cells = tiling.scheme, _transformed(weights, tiling.scheme), tiling.padded(x)

    def convolve_chunk(corners: Array) -> Array:
        return contract(expand(tiling.windows(cells, corners), scheme.windows) @ kernel, scheme.tiles).astype(x.dtype)

    return tiling.joined(map_after(x, convolve_chunk, tiling.corners))


def _gradients(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The input's gradient is a convolution with the mirrored kernel, and the kernel's shares its windows."""
    x, weights = saved
    tiling = _Tiling(x.shape, weights.shape)
    scheme, kernel = tiling.scheme, _transformed(mirrored(weights), tiling.scheme)
    cells, gradient_cells = tiling.padded(x), tiling.padded(gradient)

    def pull_back(total: Array, corners: Array) -> tuple[Array, Array]:
        windows = expand(tiling.windows(gradient_cells, corners), scheme.windows)
        tiles = expand(tiling.tiles(cells, corners), scheme.tiles)
        chunk = contract(windows @ kernel, scheme.tiles).astype(x.dtype)
        return total + jnp.einsum("pto,pti->poi", windows, tiles), chunk

    total, chunks = lax.scan(pull_back, jnp.zeros_like(kernel), tiling.corners)
    kernel_gradient = contract(total, scheme.kernels).reshape(weights.swapaxes(-1, -2).shape)
    return tiling.joined(chunks), mirrored(kernel_gradient).astype(weights.dtype)


convolve_volume.defvjp(lambda x, weights: (convolve_volume(x, weights), (x, weights)), _gradients)


class _Tiling:
    """Where the tiles of a batch lie among its padded cells. `corners` has a row of first cells for each chunk."""

    def __init__(self, shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> None:
        (batch, *sides, _), (size, *_, inputs, outputs) = shape, kernel_shape
        fourier_tile = 16 if min(sides) > 48 else 8  # Larger tiles overlap less, but need a larger kernel.
        self.scheme = fourier(fourier_tile, size, len(sides)) if size > 3 else toom_cook(len(sides))
        tile = self.scheme.tile
        self._shape, self._margin = shape[:-1], size // 2
        self._counts = [math.ceil(side / tile) for side in sides]
        self._padded_sides = [count * tile + size - 1 for count in self._counts]

        corners = np.indices((batch, *self._counts)).reshape(len(shape) - 1, -1)
        corners[1:] *= tile
        total, points = corners.shape[1], math.prod(map(len, self.scheme.windows))
        # Each chunk reads the whole kernel, so it should be no smaller. Without a loop of at least two, XLA fuses
        # the padding into the gather, which is then ten times slower.
        most = min(max(_CHUNK_NUMBERS // (points * max(inputs, outputs)), min(inputs, outputs)), max(total // 2, 1))
        chunk = max(count for count in range(1, most + 1) if total % count == 0)
        cells = np.ravel_multi_index(tuple(corners), (batch, *self._padded_sides))
        self.corners = jnp.asarray(cells.reshape(-1, chunk))

    def padded(self, x: Array) -> Float[Array, "cells channels"]:
        sides = zip(self._padded_sides, self._shape[1:], strict=True)
        padding = [(self._margin, padded - side - self._margin) for padded, side in sides]
        return jnp.pad(x, [(0, 0), *padding, (0, 0)]).reshape(-1, x.shape[-1])

    def windows(self, cells: Array, corners: Array) -> Float[Array, "window tiles channels"]:
        return self._cubes(cells, corners, 0, self.scheme.tile + 2 * self._margin)

    def tiles(self, cells: Array, corners: Array) -> Float[Array, "tile tiles channels"]:
        return self._cubes(cells, corners, self._margin, self.scheme.tile)

    def joined(self, chunks: Float[Array, "chunks tile tiles channels"]) -> Array:
        """Puts the tiles together again."""
        _, cells, chunk, channels = chunks.shape
        number, *position = jnp.indices(self._shape, sparse=True)
        cell = jnp.zeros_like(number)
        for index, count in zip(position, self._counts, strict=True):
            number = number * count + lax.div(index, self.scheme.tile)
            cell = cell * self.scheme.tile + lax.rem(index, self.scheme.tile)
        rows = (lax.div(number, chunk) * cells + cell) * chunk + lax.rem(number, chunk)
        return take(chunks.reshape(-1, channels), rows)

    def _cubes(self, cells: Array, corners: Array, start: int, side: int) -> Array:
        offsets = np.indices((side,) * len(self._counts)).reshape(len(self._counts), -1, 1) + start
        return computed_once(widened(take(cells, np.ravel_multi_index(tuple(offsets), self._padded_sides) + corners)))


def _transformed(weights: Array, scheme: Scheme) -> Array:
    return expand(weights.reshape(-1, *weights.shape[-2:]), scheme.kernels)
