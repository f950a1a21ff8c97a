"""Random changes to a training image."""

import dataclasses

import cv2
import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from hmr_core.geometry.affine import Affine, Image, Size
from hmr_core.settings import Share


@dataclasses.dataclass(frozen=True)
class AugmentConfig:
    """The defaults are the paper's: a flip and nothing else.

    Attributes:
        flip: The chance of a mirror image.
        zoom: The range of the scale, about the canvas's centre.
        shift: The largest move, as a share of the canvas.
        colour: The largest change of brightness and contrast, as a share.
        turn: The deviation of a turn about the canvas's centre, in degrees. Its tails are heavy.
    """

    flip: Share = 0.5
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    shift: Share = 0.0
    colour: Share = 0.0
    turn: NonNegativeFloat = 0.0


def jitter(rng: np.random.Generator, config: AugmentConfig, canvas: Size) -> Affine:
    """Returns a random flip, zoom, shift and turn of the canvas."""
    flip, zoom, x, y = rng.random(4).tolist()
    zoom = config.zoom[0] * (config.zoom[1] / config.zoom[0]) ** zoom
    x, y = (side * ((1 - zoom) / 2 + config.shift * (2 * draw - 1)) for side, draw in zip(canvas, (x, y), strict=True))
    affine = Affine.resize((1, 1), (zoom, zoom)).then(Affine.shift(x, y))
    if config.turn:
        centre = (canvas[0] - 1) / 2, (canvas[1] - 1) / 2
        turn = cv2.getRotationMatrix2D(centre, config.turn * rng.standard_t(3), 1)
        affine = affine.then(Affine(np.vstack([turn, (0, 0, 1)])))
    return affine.then(Affine.flip(canvas[0])) if flip < config.flip else affine


def recolour(rng: np.random.Generator, config: AugmentConfig, image: Image) -> Image:
    """Changes contrast, brightness and, less, the balance of colours."""
    if not config.colour:
        return image
    contrast, brightness, *tint = config.colour * rng.uniform(-1, 1, 5)
    levels = (np.arange(256)[:, None] - 128) * (1 + contrast) + 128 * (1 + brightness)
    return cv2.LUT(image, (levels * (1 + np.array(tint) / 3)).clip(0, 255).astype(np.uint8)[None])
