"""The paper's keypoint-aware occlusion, and the random placement that it is compared with."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from hmr_core.data.labels import ViewLabels
from hmr_core.data.occluders import CutOut, paste
from hmr_core.geometry.affine import Image, frame_box, inside
from hmr_core.settings import Share


@dataclasses.dataclass(frozen=True)
class OcclusionConfig:
    """Objects pasted over a training image. The labels stay as they are.

    Attributes:
        placement: At one of a person's keypoints, or anywhere on the image with the same number and sizes.
        objects: PASCAL VOC 2012, or a folder of RGBA cut-outs. Empty means drawn shapes.
        attempts: 0 tries once for each person. Otherwise, up to this many times on people chosen at random.
        chance: That an attempt pastes an object.
        area: The range of the object's box, as a share of the person's.
        jitter: The deviation from the keypoint, as a share of the root of the person's area.
        min_keypoints: People with fewer labelled ones on the canvas are left alone.
    """

    placement: Literal["none", "keypoint", "random"] = "none"
    objects: str = ""
    attempts: NonNegativeInt = 0
    chance: Share = 0.5
    area: tuple[PositiveFloat, PositiveFloat] = (0.1, 0.2)
    jitter: NonNegativeFloat = 0.1
    min_keypoints: NonNegativeInt = 1


def occlude(
    rng: np.random.Generator, config: OcclusionConfig, objects: Sequence[CutOut], image: Image, labels: ViewLabels
) -> None:
    """Pastes objects onto the canvas, in place."""
    frame = frame_box((image.shape[1], image.shape[0]))
    shown = labels.labelled2d & inside(labels.keypoints2d, frame)
    people: np.ndarray = np.flatnonzero(shown.sum(1) >= max(config.min_keypoints, 1))
    if config.placement == "none" or not len(people):
        return
    if config.attempts:
        people = rng.choice(people, rng.integers(config.attempts) + 1)
    for person in people[rng.random(len(people)) < config.chance]:
        area = np.prod(labels.boxes[person, 2:] - labels.boxes[person, :2])
        if config.placement == "keypoint":
            points = labels.keypoints2d[person, shown[person]]
            centre = rng.normal(points[rng.integers(len(points))], config.jitter * math.sqrt(area))
        else:
            centre = rng.uniform(frame[:2], frame[2:])
        cut_out = objects[int(rng.integers(len(objects)))]
        paste(image, cut_out, centre, area * rng.uniform(min(config.area), max(config.area)))
