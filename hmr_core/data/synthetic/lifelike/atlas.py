"""The layout of a person's texture, and a brush for it.

It holds the body from the front and from behind, the unrolled head, and some swatches. Places are in metres on the open
body at rest: x to its left, y up from the pelvis.
"""

import dataclasses
import functools
import string

import cv2
import numpy as np

from hmr_core.data.synthetic.lifelike.fabrics import Colour, dye
from hmr_core.data.synthetic.lifelike.shapes import Panel, Texture


@dataclasses.dataclass(frozen=True)
class Chart:
    """A panel whose top is at the height `top`, with `scale` pixels to the metre."""

    panel: Panel
    top: float
    scale: float

    def pixels(self, points: np.ndarray | list) -> np.ndarray:
        """Returns the places within the panel of points in metres."""
        return points * self._affine[0] + self._affine[1]

    @functools.cached_property
    def _affine(self) -> np.ndarray:
        return np.array([(self.scale, -self.scale), (self.panel[2] / 2, self.top * self.scale)], float)


FRONT, BACK = Chart((0, 0, 288, 312), 0.6, 200), Chart((288, 0, 288, 312), 0.6, 200)
HEAD = Chart((0, 312, 224, 130), 0.77, 500)
HAIR, HAT, SKIRT = (224, 312, 96, 130), (320, 312, 64, 64), (448, 312, 128, 130)
SHOE, BAG, HOOD = (320, 378, 64, 64), (384, 312, 64, 64), (408, 30, 48, 30)
# The hood has no swatch of its own: it is cut from the cloth between the shoulders.
SHAPE = (442, 576, 4)
_SUBPIXEL = 4  # bits


def part(texture: Texture, panel: Panel) -> Texture:
    left, top, width, height = panel
    return texture[top : top + height, left : left + width]


def plain(colour: Colour, shape: tuple[int, ...]) -> Texture:
    return np.full((*shape[:2], 1), np.array([*colour, 0], np.uint8).view(np.uint32)).view(np.uint8)


class Brush:
    """Draws on one chart, in metres, and by default on both sides of the body's midline."""

    def __init__(self, texture: Texture, chart: Chart) -> None:
        self.image, self._chart = part(texture, chart.panel), chart

    def _fixed(self, points: list) -> np.ndarray:
        return (self._chart.pixels(points) * 2**_SUBPIXEL).astype(np.int32)

    def mask(self, half: list) -> np.ndarray:
        """Returns the region inside an outline and its mirror image."""
        outline = self._fixed([*half, *((-x, y) for x, y in reversed(half))])
        return cv2.fillPoly(np.zeros(self.image.shape[:2], np.uint8), [outline], (255,), shift=_SUBPIXEL)

    def fill(self, half: list, material: Texture) -> None:
        cv2.copyTo(material[: self.image.shape[0], : self.image.shape[1]], self.mask(half), self.image)

    def line(self, points: list, colour: Colour, width: float, looseness: float = 0, both: bool = True) -> None:
        lines = [self._fixed([(side * x, y) for x, y in points]) for side in (1, -1)[: 1 + both]]
        thickness = max(round(width * self._chart.scale), 1)
        cv2.polylines(self.image, lines, False, (*colour, looseness), thickness, cv2.LINE_AA, _SUBPIXEL)

    def oval(self, x: float, y: float, radii: tuple, colour: Colour, *, both: bool = True, rim: int = -1) -> None:
        axes = [int(radius * self._chart.scale * 2**_SUBPIXEL) for radius in radii]
        for centre in self._fixed([(x, y), (-x, y)][: 1 + (both and x != 0)]).tolist():
            cv2.ellipse(self.image, centre, axes, 0, 0, 360, (*colour, 0), rim, cv2.LINE_AA, _SUBPIXEL)

    def wash(self, half: list, colour: Colour, opacity: float, softness: int) -> None:
        """Tints a region, with a soft edge."""
        mask = cv2.blur(self.mask(half), (softness, softness))
        left, top, width, height = cv2.boundingRect(mask)
        region, share = part(self.image, (left, top, width, height)), mask[top : top + height, left : left + width]
        share = share * np.float32(opacity / 255)
        region[:] = cv2.blendLinear(plain(colour, region.shape), region, share, 1 - share)

    def logo(self, rng: np.random.Generator, looseness: float) -> None:
        """Prints words, a number or a picture at chest height."""
        kind, y = rng.random(), rng.uniform(0.24, 0.36)
        if kind < 0.35:
            x, spread = (0.08, 0.008) if kind < 0.12 else (0, 0.04)
            for dx, dy in rng.normal(0, spread, (6, 2)):
                stroke = [(x + dx, y + dy), (x + dx + rng.normal(0, spread), y + dy + rng.normal(0, spread))]
                self.line(stroke, dye(rng), spread * rng.uniform(0.3, 1.3), looseness, both=False)
            return
        letters, count = (string.digits, 2) if kind < 0.55 else (string.ascii_uppercase, rng.integers(4, 9))
        text, size, ink = "".join(rng.choice(list(letters), count)), 1.9 / count**0.95, (*dye(rng), looseness)
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 2)
        left, middle = self._chart.pixels([0, y]).astype(int)
        cv2.putText(self.image, text, (left - width // 2, middle + height // 2), cv2.FONT_HERSHEY_SIMPLEX, size, ink, 2)
