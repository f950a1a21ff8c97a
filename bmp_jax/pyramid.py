"""The feature pyramid, with each level resampled to its square grid."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmr_core.nn.convolution import Kernel, convolve
from hmr_core.nn.layers import Conv
from hmr_core.nn.sparse import SparseMatrix, mix, windows

FINEST_LEVEL = 2

# Pixels per grid cell above which it is cheaper to resample a convolution's inputs than its outputs.
_RESAMPLE_FIRST = 2.5


class Pyramid(nn.Module):
    """FPN (Lin et al., 2017). Level n has stride 2ⁿ; the one past the backbone's last stage subsamples that stage."""

    levels: tuple[int, ...]
    grids: tuple[int, ...]
    channels: int
    single_map: str = ""

    @nn.compact
    def __call__(self, features: dict[int, Array]) -> list[Float[Array, "batch grid grid channels"]]:
        """Turns the backbone's features, keyed by stride, into one map for each grid."""
        top = max(features).bit_length() - 1
        merged: dict[int, Array] = {}
        for level in range(top, min(top, *self.levels) - 1, -1):
            merged[level] = Conv(self.channels, 1, name=f"lateral{level}")(features[1 << level])
            if level < top:
                _, height, width, _ = merged[level].shape
                merged[level] += mix(mix(merged[level + 1], _doubling(height), 1), _doubling(width), 2)

        sources = [min(level, top) for level in self.levels]
        outputs = {source: Conv(self.channels, 3, name=f"output{source}") for source in set(sources)}
        grids = self.grids * len(self.levels) if self.single_map else self.grids
        maps = [
            outputs[source](merged[source], functools.partial(_convolve_to_grid, grid=grid, level=level, top=top))
            for level, source, grid in zip(self.levels, sources, grids, strict=True)
        ]
        if not self.single_map:
            return maps
        joined = functools.reduce(jnp.add, maps) if self.single_map == "sum" else jnp.concatenate(maps, -1)
        return [Conv(self.channels, 3, name="fusion")(joined) if self.single_map == "convolve" else joined]


def _convolve_to_grid(x: Array, kernel: Kernel, grid: int, level: int, top: int) -> Array:
    """A 3×3 convolution and then resampling. Both are linear, so they run in whichever order is cheaper."""
    _, height, width, _ = x.shape
    rows, columns = _resampling(height, grid, level, top), _resampling(width, grid, level, top)
    if height * width > _RESAMPLE_FIRST * grid**2:
        return convolve(mix(mix(x, rows.of_taps, 1), columns.of_taps, 2), kernel, stride=3)
    y = convolve(x, kernel)
    if height == width == grid and FINEST_LEVEL < level <= top:
        return y
    return jnp.einsum("gh,bhwc,kw->bgkc", rows.matrix, y, columns.matrix, precision="highest").astype(y.dtype)


class _Resampling(NamedTuple):
    matrix: Float[np.ndarray, "grid side"]
    of_taps: SparseMatrix  # The same for the axis shifted by -1, 0 and 1, with rows ordered (cell, shift).


@functools.lru_cache(maxsize=64)
def _resampling(side: int, grid: int, level: int, top: int) -> _Resampling:
    """All that the authors do to one axis of a level: the finest is first halved, and the coarsest enlarged."""
    if level == FINEST_LEVEL:
        half = max(side // 2, 1)
        matrix = _bilinear(half, grid) @ _bilinear(side, half)
    elif level > top:
        subsampled = np.eye(side, dtype=np.float32)[::2]
        matrix = _bilinear(side, grid) @ _bilinear(len(subsampled), side) @ subsampled
    else:
        matrix = _bilinear(side, grid)
    return _Resampling(matrix, SparseMatrix(np.kron(matrix, np.eye(3)) @ windows(side, 3, 1, 1, side)))


def _bilinear(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Linear interpolation with the first and last samples aligned, and no antialiasing."""
    distance = np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old))
    return np.maximum(1 - distance, 0).astype(np.float32)


@functools.lru_cache(maxsize=64)
def _doubling(side: int) -> SparseMatrix:
    """Repeats each sample twice, up to a length of `side`."""
    return SparseMatrix(np.repeat(np.eye((side + 1) // 2), 2, axis=0)[:side])
