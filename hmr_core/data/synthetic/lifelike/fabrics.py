"""Colours, woven patterns, folds and strands of hair."""

import functools

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from hmr_core.data.synthetic.lifelike.shapes import Texture

Colour = Float[np.ndarray, " 3"]

SIDE = 320
FOLDS_SIDE = 256

_NEUTRALS = np.array([(20, 20, 23)] * 4 + [(238, 238, 236)] * 4 + [(55, 56, 62), (125, 125, 128), (185, 186, 190)])
_TROUSERS = np.array([(30, 38, 62), (48, 66, 100), (85, 112, 150), (135, 160, 188), (190, 172, 138), (92, 78, 58)])
_VIVID = np.array([(200, 30, 38), (28, 40, 88), (40, 95, 190), (150, 185, 225), (235, 205, 50), (235, 140, 170)])
_SKIN = np.array([(246, 210, 190), (228, 178, 150), (205, 150, 115), (160, 108, 76), (108, 70, 50), (62, 42, 34)])
_HAIR = np.array(
    [(20, 17, 16)] * 4 + [(52, 36, 27)] * 3 + [(98, 66, 42), (135, 72, 38), (200, 165, 110), (175, 172, 168)]
)


def skin_colour(rng: np.random.Generator) -> Colour:
    index, part = divmod(rng.random() ** 1.5 * (len(_SKIN) - 1), 1)
    return (1 - part) * _SKIN[int(index)] + part * _SKIN[int(index) + 1] + rng.normal(0, 3, 3)


def hair_colour(rng: np.random.Generator, skin: Colour) -> Colour:
    choices = 7 if skin[0] < 170 and rng.random() < 0.85 else len(_HAIR)  # the first seven are dark
    return _HAIR[rng.integers(choices)] * rng.uniform(0.8, 1.2)


def dye(rng: np.random.Generator, *, trousers: bool = False) -> Colour:
    """Draws a colour as clothes have them: often black, white or grey."""
    kind = rng.random()
    if kind < (0.9 if trousers else 0.78):
        palette = _NEUTRALS if kind < 0.42 else _TROUSERS if trousers or kind < 0.5 else _VIVID
        colour = palette[rng.integers(len(palette))]
        return (colour * rng.normal(1, 0.06) + rng.normal(0, 9 if palette is _VIVID else 3, 3)).clip(5, 250)
    grey = rng.uniform(30, 210)
    return grey + rng.uniform(0.2, 1) * (rng.uniform(5, 250, 3) - grey)


def cloth(rng: np.random.Generator, colour: Colour, looseness: float, patterned: float, side: int = SIDE) -> Texture:
    """Returns a square of cloth in mainly one colour, which has a pattern with the chance `patterned`."""
    if rng.random() >= patterned:
        return dyed(_pattern(0)[:side, :side], [colour, 0.85 * colour], looseness)
    others = [colour + rng.uniform(0.3, 1) * (dye(rng) - colour) for _ in range(2)]
    return dyed(_pattern(int(rng.integers(1, 97)))[:side, :side], [colour, *others], looseness)


def dyed(pattern: UInt8[np.ndarray, "height width"], colours: list[Colour], looseness: float = 0.0) -> Texture:
    """Replaces a pattern's values with colours, spread evenly from 0 to 255."""
    ramp = np.full((256, 4), looseness)
    ramp[:, :3] = _ramp(len(colours)) @ np.array(colours)
    palette = ramp.clip(0, 255).astype(np.uint8).view(np.int32)
    return cv2.LUT(pattern, palette)[..., None].view(np.uint8)


@functools.cache
def _ramp(count: int) -> np.ndarray:
    return (1 - np.abs(np.linspace(0, count - 1, 256)[:, None] - np.arange(count))).clip(0)


def noise(rng: np.random.Generator, side: int, width: float, height: float) -> Float[np.ndarray, "side side"]:
    """Returns smooth noise of unit variance that tiles, with blobs of about this many pixels."""
    down, across = np.fft.fftfreq(side)[:, None] * height, np.fft.rfftfreq(side) * width
    values = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((side, side))) * np.exp(-4 * (down**2 + across**2)))
    return ((values - values.mean()) / values.std()).astype(np.float32)


@functools.cache
def _pattern(number: int) -> np.ndarray:
    """Pattern 0 is the wear of plain cloth."""
    rng = np.random.default_rng(number)
    y, x = np.ogrid[:SIDE, :SIDE]
    period, share = 4 * 7 ** rng.random(), rng.uniform(0.15, 0.5)
    rows, columns = y / period % 1 < share, x / period % 1 < share
    match number and 1 + number % 8:
        case 0:
            values = 0.4 + 0.15 * noise(rng, SIDE, 25, 40) + 0.12 * noise(rng, SIDE, 1, 1)
        case 1:
            values = rows + 0.0 * x
        case 2:
            values = 0.5 * (x / period * 2 % 1 < share) + 0.0 * y
        case 3 | 4:
            values = 0.4 * rows + 0.4 * columns + 0.2 * ((x / period % 1 > 0.85) | (y / period % 1 > 0.85))
        case 5:
            values = 1.0 * (np.sin(12 * x / period) * np.sin(12 * y / period) > 0.6)
        case 6 | 7:
            spots = [noise(rng, SIDE, period / 2, period / 2) > 1 - 2 * share for _ in range(2)]
            values = np.maximum(0.5 * spots[0], spots[1])
        case _:  # large blocks, alike left and right, as on sportswear
            blocks = noise(rng, SIDE, 60, 50)[:, np.abs(np.arange(SIDE) - 144)]
            values = 0.5 * (blocks > 0.2) + 0.5 * (blocks > 1.1)
    return cv2.GaussianBlur((255 * values).clip(0, 255).astype(np.uint8), (3, 3), 0.5)


@functools.cache
def folds(number: int) -> Float[np.ndarray, "side side"]:
    """Returns a tile of the light and shade of creased cloth, about zero."""
    rng = np.random.default_rng(number)
    y, x = np.mgrid[:FOLDS_SIDE, :FOLDS_SIDE].astype(np.float32)
    relief = np.zeros_like(x)
    for width, height, slant, depth in ((60, 12, 1, 0.8), (60, 12, -1, 0.8), (17, 110, 0, 1.3), (40, 9, 0, 0.35)):
        bent_x, bent_y = (axis + 6 * noise(rng, FOLDS_SIDE, 70, 70) for axis in (x, y + slant * x))
        waves = noise(rng, FOLDS_SIDE, width, height)
        waves = cv2.remap(waves, bent_x, bent_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        relief += depth * np.sqrt(waves**2 + 0.05) * (0.3 + 0.7 * noise(rng, FOLDS_SIDE, 60, 60)).clip(0, 1.5)
    shade = relief - np.roll(relief, (3, 2), (0, 1)) + 0.25 * (relief - relief.mean())
    return 1.8 * np.tanh(shade / shade.std() / 1.8)


@functools.cache
def strands(number: int) -> UInt8[np.ndarray, "side side"]:
    """Returns a pattern of hair, which is curly for every fourth number."""
    rng = np.random.default_rng(number)
    values = noise(rng, SIDE, 2, 40 if number % 4 else 3) + 0.8 * noise(rng, SIDE, 9, 50 if number % 4 else 9)
    return (120 + 42 * values).clip(0, 255).astype(np.uint8)
