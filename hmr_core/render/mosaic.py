"""Laying out several pictures as one, and labelling them."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from hmr_core.geometry.affine import Image, Size

Colour = tuple[int, ...]

LARGEST = (2560, 1440)
_GAP = 4


def arrange(sizes: Sequence[Size]) -> tuple[Size, list[tuple[int, int, Size]]]:
    """Returns a mosaic's size, which is even as video needs, and each tile's left, top and size.

    Tiles keep their shapes and share one height: the greatest that `LARGEST` allows, up to the tallest picture's.
    """
    shapes = [width / height for width, height in sizes]

    def rows(columns: int) -> list[list[float]]:
        return [shapes[start : start + columns] for start in range(0, len(shapes), columns)]

    def room(columns: int) -> float:
        across = min((LARGEST[0] - _GAP * len(row)) / sum(row) for row in rows(columns))
        return min(across, LARGEST[1] / len(rows(columns)) - _GAP)

    columns = max(range(1, len(sizes) + 1), key=room)
    height = max(int(min(room(columns), max(size[1] for size in sizes))), 1)
    tiles = []
    for number, row in enumerate(rows(columns)):
        widths = [max(round(shape * height), 1) for shape in row]
        lefts = itertools.accumulate((width + _GAP for width in widths[:-1]), initial=0)
        tiles += [(left, number * (height + _GAP), (width, height)) for left, width in zip(lefts, widths, strict=True)]
    right, bottom = max(left + size[0] for left, _, size in tiles), tiles[-1][1] + height
    return (right + right % 2, bottom + bottom % 2), tiles


def label(picture: Image, text: str, at: tuple[int, int] = (0, 0), colour: Colour = (255, 255, 255)) -> None:
    """Writes in place, with the text's top left corner at a pixel of the picture."""
    room = picture[at[1] :, at[0] :]
    tag = _tag(text, max(10, min(picture.shape[:2]) // 24), colour)[: room.shape[0], : room.shape[1]]
    room[: tag.shape[0], : tag.shape[1]] = tag


@functools.lru_cache(maxsize=1024)
def _tag(text: str, height: int, colour: Colour) -> Image:
    font, margin = PIL.ImageFont.load_default(height), height // 4
    tag = PIL.Image.new("RGB", (int(font.getlength(text)) + 2 * margin, height + 2 * margin))
    PIL.ImageDraw.Draw(tag).text((margin, tag.height / 2), text, colour, font, anchor="lm")
    return np.asarray(tag)
