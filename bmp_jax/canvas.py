"""How an image lies on the network's canvas, and how the grids divide it."""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Float

from bmp_jax.config import ModelConfig
from hmr_core.geometry.affine import Affine, Size
from hmr_core.geometry.camera import Camera


def letterbox(size: Size, canvas: Size) -> Affine:
    """Fits an image into the canvas as the authors do: scaled, padded to multiples of 32, then centred."""
    factor = min(canvas[0] / size[0], canvas[1] / size[1])
    width, height = (max(math.floor(factor * side + 0.5), 1) for side in size)
    left, top = ((whole - math.ceil(side / 32) * 32) // 2 for whole, side in zip(canvas, (width, height), strict=True))
    return Affine.resize(size, (width, height)).then(Affine.shift(left, top))


def crop_of(box: Float[np.ndarray, " 4"], margin: float, canvas: Size) -> Affine:
    """Centres a box on the canvas, which then spans `margin` times its longer side."""
    factor = min(canvas) / (margin * max(*(box[2:] - box[:2]), 1.0))
    x, y = np.subtract(canvas, 1) / 2 - factor * (box[:2] + box[2:]) / 2
    return Affine(np.array([[factor, 0, x], [0, factor, y], [0, 0, 1]]))


def canvas_intrinsics(model: ModelConfig) -> Float[np.ndarray, "3 3"]:
    """Returns the paper's one camera, in canvas pixels."""
    return np.array([[model.focal, 0, model.canvas[0] / 2], [0, model.focal, model.canvas[1] / 2], [0, 0, 1]])


def assumed_camera(model: ModelConfig, size: Size) -> Camera:
    """Returns the camera that an image without a known one is taken to have."""
    if model.camera == "absolute":
        return Camera(canvas_intrinsics(model), model.canvas).warped(letterbox(size, model.canvas).inverse(), size)
    return Camera.from_focal(model.focal * max(size) / max(model.canvas), size)


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """Every level's cells, row by row and level after level.

    Attributes:
        centres: In canvas pixels.
        scales: The typical person size of each cell's level.
        starts: The index of each level's first cell.
    """

    centres: Float[np.ndarray, "cells 2"]
    scales: Float[np.ndarray, " cells"]
    starts: tuple[int, ...]


@functools.cache
def cells_of(model: ModelConfig) -> Cells:
    grids = model.network.grids
    indices = [np.mgrid[:grid, :grid][::-1].reshape(2, -1).T for grid in grids]
    centres = [Affine.resize((grid, grid), model.canvas).apply(xy) for grid, xy in zip(grids, indices, strict=True)]
    counts = np.square(grids)
    starts = tuple((counts.cumsum() - counts).tolist())
    return Cells(np.concatenate(centres, dtype=np.float32), np.repeat(model.scales, counts).astype(np.float32), starts)
