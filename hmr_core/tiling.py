"""Finds small people in a large image, by showing a single-view method enlarged parts of it too."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from hmr_core.capture.fitters import joined, selected
from hmr_core.geometry.affine import Affine, Size
from hmr_core.geometry.camera import Camera, project
from hmr_core.geometry.similarity import COCO_SIGMAS, oks
from hmr_core.scene import People, Predictor, Scene, View

_OVERLAP = 0.5  # of a tile's side, so that whoever is well under half its size is whole in some tile
_MARGIN = 0.15  # of a person's size: the flesh about their keypoints, and some room
_SAME_PERSON = 0.2  # in OKS. Two views of someone differ more than two cells of one view do.

Box = tuple[int, int, int, int]


class Tiled:
    """A `Predictor` that adds to those found in the whole image the people of overlapping square tiles.

    Args:
        predictor: A single-view method.
        zoom: How many tiles' sides make the image's long side. Tiles twice as large follow, and so on, for people
            whom the small ones cut.
    """

    def __init__(self, predictor: Predictor, zoom: int) -> None:
        self._predictor, self._zoom, self.body = predictor, zoom, predictor.body

    def predict(self, scenes: Sequence[Scene]) -> list[People]:
        return [self._predict(scene) for scene in scenes]

    def assumed_camera(self, size: Size) -> Camera:
        return self._predictor.assumed_camera(size)

    def describe(self) -> dict[str, Any]:
        return self._predictor.describe() | {"tiles": self._zoom}

    def _predict(self, scene: Scene) -> People:
        (view,) = scene.views
        image, camera, boxes = view.load(), view.camera or self.assumed_camera(view.size), _tiles(view.size, self._zoom)
        # A tile keeps the image's own camera, with its centre moved, so its people are in the image's frame already.
        tiles = [
            View.of(image[top:bottom, left:right], view.source, camera.warped(Affine.shift(-left, -top), size))
            for left, top, right, bottom in boxes
            for size in [(right - left, bottom - top)]
        ]
        whole, *parts = self._predictor.predict([scene, *(dataclasses.replace(scene, views=(t,)) for t in tiles)])
        found = [whole]
        for people, box in zip(parts, boxes, strict=True):
            intrinsics = np.tile(camera.intrinsics, (len(people), 1, 1))
            people = dataclasses.replace(
                people, intrinsics=intrinsics, keypoints2d=project(people.keypoints3d, intrinsics)
            )
            found.append(selected(people, _uncut(people.pixels, box, view.size)))
        people = joined(found)
        people = selected(people, _distinct(people))
        return dataclasses.replace(people, track=np.arange(len(people)))


def _tiles(size: Size, zoom: float) -> list[Box]:
    if zoom <= 1:
        return []
    width, height = (min(side, math.ceil(max(size) / zoom)) for side in size)
    lefts, tops = (
        np.linspace(0, whole - part, math.ceil((whole - part) / part / (1 - _OVERLAP)) + 1, dtype=int)
        for whole, part in zip(size, (width, height), strict=True)
    )
    corners = itertools.product(tops.tolist(), lefts.tolist())
    return [(left, top, left + width, top + height) for top, left in corners] + _tiles(size, zoom / 2)


def _uncut(pixels: Float[np.ndarray, "people 17 2"], box: Box, size: Size) -> Bool[np.ndarray, " people"]:
    """Marks the people who keep clear of those edges of a tile that are not the image's."""
    first, last = np.array(box[:2]), np.array(box[2:])
    margin = _MARGIN * np.ptp(pixels, axis=1).max(1, keepdims=True)
    clear = ((pixels.min(1) - margin > first) | (first == 0)) & ((pixels.max(1) + margin < last) | (last == size))
    return clear.all(1)


def _distinct(people: People) -> list[int]:
    """Returns the best of each person's rows, best first."""
    # Half the square of the longer side: a box's own area vanishes for someone seen from the side.
    areas, kept = np.ptp(people.pixels, axis=1).max(1) ** 2 / 2, list[int]()
    for row in np.argsort(-people.score, kind="stable").tolist():
        offsets, area = people.pixels[kept] - people.pixels[row], np.minimum(areas[kept], areas[row])
        if not (oks(offsets, np.ones(len(COCO_SIGMAS), bool), area, COCO_SIGMAS) > _SAME_PERSON).any():
            kept.append(row)
    return kept
