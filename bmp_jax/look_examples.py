"""Training crops for the second look: people as roughly framed as the first pass will frame them, and nobody."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from bmp_jax.canvas import crop_of
from bmp_jax.config import BmpConfig
from bmp_jax.look import hints_of
from bmp_jax.occlusion import occlude
from bmp_jax.targets import Example, build_example
from hmr_core.data.augment import jitter, recolour
from hmr_core.data.labels import warp_intrinsics, warp_labels
from hmr_core.data.occluders import CutOut
from hmr_core.geometry.affine import Image, frame_box, inside
from hmr_core.geometry.camera import Camera
from hmr_core.nn.landmarks import NO_HINT
from hmr_core.scene import Scene
from smpl_jax import BodyModel

_NOBODY = 0.1  # the share of crops that are aimed at no one
_SMALLEST = 16.0  # pixels along a box's longer side
_ATTEMPTS = 8
_HINT_NOISE, _ONE_HINT_LOST, _ALL_HINTS_LOST = 0.035, 0.1, 0.2  # the noise is a share of the crop's side
_STANDING = np.array([(0.5, 0.2), (0.5, 0.3), (0.5, 0.55)])


@dataclasses.dataclass(frozen=True)
class LookBuilder:
    """Cuts `loss.looks` crops from a scene of one view, going round its people."""

    config: BmpConfig
    body: BodyModel
    occluders: Sequence[CutOut]

    def __call__(self, rng: np.random.Generator, scene: Scene, image: Image, camera: Camera) -> Example:
        people = [
            (person, seen.box)
            for person, seen in scene.sighted(0)
            if seen.keypoints and seen.keypoints.labelled.any() and (seen.box[2:] - seen.box[:2]).max() >= _SMALLEST
        ]
        order, crops = rng.permutation(len(people)), []
        for number in range(self.config.loss.looks):
            empty = _empty_box(rng, scene) if not people or rng.random() < _NOBODY else None
            if empty is None and people:
                person, box = people[order[number % len(people)]]
                shown = dataclasses.replace(scene, people=(person,))
            else:
                box = frame_box(camera.size) if empty is None else empty
                shown = dataclasses.replace(scene, people=())
            crop = self._crop(rng, shown, image, camera, box)
            crops.append(dataclasses.replace(crop, counted=crop.positive | (empty is not None)))
        return with_hints(rng, jax.tree.map(lambda *fields: np.stack(fields), *crops), self.config.model.look.side)

    def _crop(self, rng: np.random.Generator, scene: Scene, image: Image, camera: Camera, box: np.ndarray) -> Example:
        config, model = self.config, self.config.model.of_look
        affine = crop_of(box, config.decode.look_margin, model.canvas)
        affine = affine.then(jitter(rng, config.look_augment, model.canvas))
        crop = recolour(rng, config.look_augment, affine.warp(image, model.canvas))
        labels = warp_labels(scene, 0, affine, model.canvas, self.body)
        occlude(rng, config.occlusion, self.occluders, crop, labels)
        one_cell = dataclasses.replace(config.loss, max_cells=1)
        return build_example(
            rng, model, one_cell, crop, labels, warp_intrinsics(camera, affine), 1.0, np.array(model.canvas, float)
        )


def with_hints(rng: np.random.Generator, crops: Example, side: int) -> Example:
    """Gives each crop new hints, as rough as the first pass's. A crop of nobody gets a standing person's."""
    known = crops.labelled2d[:, 0]
    hints = np.where(known.any(1)[:, None, None], hints_of(crops.keypoints2d[:, 0], known), side * _STANDING)
    hints = hints + side * _HINT_NOISE * rng.standard_t(3, hints.shape)
    lost = (rng.random(hints.shape[:2]) < _ONE_HINT_LOST) | (rng.random((len(hints), 1)) < _ALL_HINTS_LOST)
    return dataclasses.replace(crops, hints=np.where(lost[..., None], NO_HINT, hints).astype(np.float32))


def _empty_box(rng: np.random.Generator, scene: Scene) -> np.ndarray | None:
    """Returns a square whose middle is clear of everyone, if the labels say where everyone is."""
    (view,) = scene.views
    if not view.all_people_listed:
        return None
    taken = np.reshape([seen.box for _, seen in scene.sighted(0)] + [region.box for region in view.ignore], (-1, 4))
    for _ in range(_ATTEMPTS):
        half = min(view.size) / 2 * 0.1 ** rng.random() ** 1.5
        centre = rng.uniform(half / 2, np.subtract(view.size, half / 2))
        if not inside(centre, taken + 0.4 * half * np.array([-1, -1, 1, 1])).any():
            return np.concatenate([centre - half, centre + half])
    return None
