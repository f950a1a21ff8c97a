"""What a camera does to the light: colour, blur, noise and compression. None of it moves a pixel."""

import functools

import cv2
import numpy as np

from hmr_core.geometry.affine import Image

_GRAIN_SIDE = 256


def develop(rng: np.random.Generator, image: Image) -> Image:
    grey = np.tile([0.3, 0.59, 0.11], (3, 1))
    saturation = 0.0 if rng.random() < 0.04 else rng.uniform(0.7, 1.3)
    balance = np.exp(rng.normal(0.03, 0.1) + rng.normal(0.01, 0.05) * np.array([1, 0, -1]) + rng.normal(0, 0.015, 3))
    image = cv2.transform(image, (grey + saturation * (np.eye(3) - grey)) * balance)
    levels = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.15))
    levels += rng.uniform(-0.1, 0.5) * (levels**2 * (3 - 2 * levels) - levels)
    haze = 0.2 * rng.random() ** 5
    image = _focus(rng, cv2.LUT(image, (255 * (haze + (1 - haze) * levels)).astype(np.uint8)))

    height, width = image.shape[:2]
    top, left = rng.integers(_GRAIN_SIDE, size=2)
    grain, amount = _grain(height, width)[top : top + height, left : left + width], 0.02 + 0.22 * rng.random() ** 3
    image = cv2.addWeighted(image, 1, grain, amount, -128 * amount)
    if rng.random() < 0.6:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 96))]
        _, data = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)
        return cv2.cvtColor(np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
    return image


def _focus(rng: np.random.Generator, image: Image) -> Image:
    kind = rng.random()
    if kind < 0.2:
        return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.3))
    if kind < 0.27:  # a shaken camera
        streak = cv2.ellipse(
            np.zeros((7, 7), np.float32), (3, 3), (int(rng.integers(1, 4)), 0), rng.uniform(0, 180), 0, 360, (1,)
        )
        streak = cv2.add(streak, cv2.flip(streak, -1))
        return cv2.filter2D(image, -1, streak / streak.sum())
    if kind < 0.65:
        sharpening = rng.uniform(0.3, 1.2)
        return cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, (3, 3), 0), -sharpening, 0)
    return image


@functools.lru_cache(maxsize=4)
def _grain(height: int, width: int) -> Image:
    rng, shape = np.random.default_rng(0), (height + _GRAIN_SIDE, width + _GRAIN_SIDE)
    return (rng.normal(128, 28, (*shape, 1)) + rng.normal(0, 16, (*shape, 3))).clip(0, 255).astype(np.uint8)
