"""From a labelled scene to a training example: one view, augmented, with its targets."""

import dataclasses
from pathlib import Path

import numpy as np

from bmp_jax.canvas import assumed_camera, crop_of, letterbox
from bmp_jax.config import BmpConfig
from bmp_jax.look_examples import LookBuilder
from bmp_jax.occlusion import occlude
from bmp_jax.pseudo_depth import PseudoDepths
from bmp_jax.real_bodies import RealBodies
from bmp_jax.targets import Example, build_example
from hmr_core.data.augment import jitter, recolour
from hmr_core.data.labels import warp_intrinsics, warp_labels
from hmr_core.data.occluders import load_occluders
from hmr_core.data.pinhole import pinhole_view
from hmr_core.data.truth import Truth
from hmr_core.geometry.affine import Affine
from hmr_core.scene import Scene
from smpl_jax import BodyModel


class ExampleBuilder:
    """Holds what examples are made with: occluders, real bodies and pseudo depth.

    Args:
        adapts: Whether scenes come from datasets, whose labels may need the body to complete them.
    """

    def __init__(self, config: BmpConfig, body: BodyModel, *, adapts: bool) -> None:
        self._config, self._body = config, body
        self._truth = Truth(body) if adapts else None
        occlusion, weights = config.occlusion, config.loss.weights
        folder = Path(occlusion.objects) if occlusion.objects else None
        self._occluders = load_occluders(folder) if occlusion.placement != "none" else []
        self._looks = LookBuilder(config, body, self._occluders) if config.model.look.side else None
        self._real = RealBodies(config.real_bodies, body) if weights.adversarial else None
        self.pseudo = PseudoDepths(Path(config.pseudo_depth)) if config.pseudo_depth and weights.ordinal else None

    def __call__(self, rng: np.random.Generator, whole: Scene) -> Example:
        config, model = self._config, self._config.model
        index = int(rng.integers(len(whole.views)))
        scene = pinhole_view(whole, index)
        if self._truth:
            scene = dataclasses.replace(scene, people=tuple(map(self._truth.adapted, scene.people)))
        (view,) = scene.views
        fitted, image_sides = self._framing(rng, scene)
        affine = fitted.then(jitter(rng, config.augment, model.canvas))
        original = view.load()
        image = affine.warp(recolour(rng, config.augment, original), model.canvas)
        labels = warp_labels(scene, 0, affine, model.canvas, self._body)
        occlude(rng, config.occlusion, self._occluders, image, labels)

        camera = view.camera or assumed_camera(model, view.size)
        intrinsics = warp_intrinsics(camera, affine)
        example = build_example(
            rng,
            model,
            config.loss,
            image,
            labels,
            intrinsics,
            depth_factor=model.focal / intrinsics[0, 0],
            image_sides=image_sides,
            pseudo_depth=self.pseudo.of(whole, index, camera)[labels.rows] if self.pseudo else None,
        )
        if self._looks:
            example = dataclasses.replace(example, looks=self._looks(rng, scene, original, camera))
        if not self._real:
            return example
        real_pose, real_betas = self._real.draw(rng, config.loss.max_cells)
        return dataclasses.replace(example, real_pose=real_pose, real_betas=real_betas)

    def _framing(self, rng: np.random.Generator, scene: Scene) -> tuple[Affine, np.ndarray]:
        """Returns how the view lies on the canvas, and the sides of the picture there."""
        canvas, size, seen = self._config.model.canvas, scene.views[0].size, scene.sighted(0)
        if self._config.crop and seen:
            boxes = [sighting.box for _, sighting in seen if sighting.keypoints and sighting.keypoints.labelled.any()]
            boxes = boxes or [sighting.box for _, sighting in seen]
            return crop_of(boxes[rng.integers(len(boxes))], self._config.crop, canvas), np.array(canvas, float)
        fitted = letterbox(size, canvas)
        return fitted, fitted.matrix.diagonal()[:2] * size
