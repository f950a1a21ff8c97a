"""The feature pyramid, with each level resampled to its square grid."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmr_core.nn.back_ends import computed_once
from hmr_core.nn.convolution import convolve
from hmr_core.nn.layers import Conv
from hmr_core.nn.sparse import SparseMatrix, mix, windows

FINEST_LEVEL = 2

# Pixels per grid cell above which it is cheaper to resample a convolution's inputs than its outputs.
_RESAMPLE_FIRST = 3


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
        sources = [min(level, top) for level in self.levels]
        merged: dict[int, _Merged] = {}
        for level in range(top, sources[0] - 1, -1):
            x, above = features[1 << level], None
            if level < top:
                above = mix(mix(merged[level + 1].whole, _doubling(x.shape[1]), 1), _doubling(x.shape[2]), 2)
            merged[level] = _Merged(x, Conv(self.channels, 1, name=f"lateral{level}"), above)

        outputs = {source: Conv(self.channels, 3, name=f"output{source}") for source in set(sources)}
        grids = self.grids * len(self.levels) if self.single_map else self.grids
        maps = [
            _to_grid(merged[source], outputs[source], grid, level, top, only_use=source == sources[0] < top)
            for level, source, grid in zip(self.levels, sources, grids, strict=True)
        ]
        if not self.single_map:
            return maps
        joined = functools.reduce(jnp.add, maps) if self.single_map == "sum" else jnp.concatenate(maps, -1)
        return [Conv(self.channels, 3, name="fusion")(joined) if self.single_map == "convolve" else joined]


@dataclasses.dataclass
class _Merged:
    """A level of the pyramid: a backbone's map through its lateral layer, plus the level above at the same size."""

    features: Array
    lateral: Conv
    above: Array | None

    @functools.cached_property
    def whole(self) -> Array:
        return self.averaged(lambda x: x)

    def averaged(self, average: Callable[[Array], Array]) -> Array:
        """Equals `average(whole)` for any averages of pixels, and runs the lateral layer on those alone."""
        y = self.lateral(average(self.features))
        return y if self.above is None else y + average(self.above)


def _to_grid(merged: _Merged, output: Conv, grid: int, level: int, top: int, only_use: bool) -> Array:
    """A level's 3×3 convolution and then resampling. All is linear, so it runs in whichever order is cheapest."""
    _, height, width, _ = merged.features.shape
    rows, columns = _resampling(height, grid, level, top), _resampling(width, grid, level, top)
    if height * width <= _RESAMPLE_FIRST * grid**2:
        y = output(merged.whole)
        if height == width == grid and FINEST_LEVEL < level <= top:
            return y
        return jnp.einsum("gh,bhwc,kw->bgkc", rows.matrix, y, columns.matrix, precision="highest").astype(y.dtype)

    def at_taps(x: Array) -> Array:
        return mix(computed_once(mix(x, rows.of_taps, 1)), columns.of_taps, 2)

    taps = merged.averaged(at_taps) if only_use and height * width > (3 * grid) ** 2 else at_taps(merged.whole)
    taps *= np.outer(rows.inside, columns.inside)[..., None].astype(taps.dtype)
    return output(taps, functools.partial(convolve, stride=3))


class _Resampling(NamedTuple):
    matrix: Float[np.ndarray, "grid side"]
    of_taps: SparseMatrix  # The same for the axis shifted by -1, 0 and 1, with rows ordered (cell, shift).
    inside: Float[np.ndarray, " taps"]  # The share of each that lies off the padding, and that `of_taps` averages.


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
    of_taps = np.kron(matrix, np.eye(3)) @ windows(side, 3, 1, 1, side)
    inside = of_taps.sum(1)
    return _Resampling(matrix, SparseMatrix(of_taps / np.where(inside, inside, 1)[:, None]), inside)


def _bilinear(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Linear interpolation with the first and last samples aligned, and no antialiasing."""
    distance = np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old))
    return np.maximum(1 - distance, 0).astype(np.float32)


@functools.lru_cache(maxsize=64)
def _doubling(side: int) -> SparseMatrix:
    """Repeats each sample twice, up to a length of `side`."""
    return SparseMatrix(np.repeat(np.eye((side + 1) // 2), 2, axis=0)[:side])
