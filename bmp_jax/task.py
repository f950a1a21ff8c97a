"""BMP as a Task for the trainer."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from bmp_jax.canvas import assumed_camera, canvas_intrinsics, letterbox
from bmp_jax.config import BmpConfig
from bmp_jax.losses import loss_terms
from bmp_jax.meshes import mean_vector
from bmp_jax.network import Network, trainable
from bmp_jax.predictor import Bmp, normalise
from bmp_jax.targets import Example, build_example
from hmr_core.bodies import OPEN, body_for_training, mean_parameters, rest_keypoints
from hmr_core.data.augment import jitter, recolour
from hmr_core.data.labels import warp_intrinsics, warp_labels
from hmr_core.data.pinhole import pinhole_view
from hmr_core.data.sources import Mixture, missing_data
from hmr_core.data.truth import Truth
from hmr_core.geometry.affine import Image
from hmr_core.render.overlay import draw_people
from hmr_core.scene import same_shape_space
from hmr_core.training.optimisers import build_optimiser
from hmr_core.training.task import Group, Variables
from hmr_core.weights import Provenance, Weights
from smpl_jax import BodyModel, PointModel

_PICTURES = 4


class BmpTask:
    """Trains the network on a mixture of scenes. Making one checks every file that the config names."""

    def __init__(self, config: BmpConfig) -> None:
        self.config = config
        missing = missing_data(config.data, open_body=config.body.model == OPEN)
        self._body = body_for_training(config.body, also_missing=missing)
        self._mean = mean_vector(config.model, *mean_parameters(config.body))
        self._scenes = Mixture(config.data, self._body)
        self._truth = Truth(self._body) if self._scenes.datasets else None
        _warn_of_unused_terms(config, self._scenes, self._body)
        self._network = Network(config.model.network)
        record = dataclasses.asdict(dataclasses.replace(config, data=self._scenes.record))
        self.provenance = Provenance(record, self._body.fingerprint, self._scenes.seen, rest_keypoints(self._body))
        self.constants = self._body, self._body.keypoint_model("superset")

    def example(self, seed: int, step: int, slot: int) -> Example:
        config, model = self.config, self.config.model
        scene, rng = self._scenes.draw(seed, step, slot)
        scene = pinhole_view(scene, int(rng.integers(len(scene.views))))
        if self._truth:
            scene = dataclasses.replace(scene, people=tuple(map(self._truth.adapted, scene.people)))
        (view,) = scene.views
        fitted = letterbox(view.size, model.canvas)
        affine = fitted.then(jitter(rng, config.augment, model.canvas))
        image = affine.warp(recolour(rng, config.augment, view.load()), model.canvas)
        labels = warp_labels(scene, 0, affine, model.canvas, self._body)
        true_intrinsics = warp_intrinsics(view.camera or assumed_camera(model, view.size), affine)
        return build_example(
            rng,
            model,
            config.loss,
            image,
            labels,
            intrinsics=canvas_intrinsics(model) if model.camera == "absolute" else true_intrinsics,
            depth_factor=model.focal / true_intrinsics[0, 0],
            image_sides=fitted.matrix.diagonal()[:2] * view.size,
        )

    def init(self, key: jax.Array) -> Variables:
        variables = self._network.init(key, jnp.zeros((1, 64, 64, 3), jnp.float32))
        return {**variables, "constants": {"mean": jnp.asarray(self._mean)}}

    def warm_start(self, variables: Variables) -> Variables:
        if not self.config.imagenet:
            return variables
        from hmr_core.nn.imagenet import load_imagenet  # imports the hub's client, which is slow

        backbone = load_imagenet(self.config.imagenet, self.config.model.network.backbone)
        return variables | {name: variables[name] | {"backbone": values} for name, values in backbone.items()}

    def groups(self, params: Any) -> dict[str, Group]:
        config = self.config
        members, weights = trainable(config.model.network, params), dataclasses.asdict(config.loss.weights)
        parts = {"network": (members, config.optimiser)}
        if config.backbone_rate:
            nobody = jax.tree.map(lambda _: False, members)
            own = dataclasses.replace(config.optimiser, name="adam", learning_rate=config.backbone_rate)
            parts["network"] = members | {"backbone": nobody["backbone"]}, config.optimiser
            parts["backbone"] = nobody | {"backbone": members["backbone"]}, own
        return {
            name: Group(chosen, build_optimiser(optimiser, config.train.steps), weights)
            for name, (chosen, optimiser) in parts.items()
        }

    def loss(
        self, variables: Variables, constants: tuple[BodyModel, PointModel], batch: Example, key: jax.Array
    ) -> tuple[dict[str, jax.Array], Variables]:
        (logits, vectors), state = self._network.apply(
            variables, normalise(batch.image), batch.cells, train=True, method="at_cells", mutable=["batch_stats"]
        )
        return loss_terms(self.config.model, self.config.loss, *constants, logits, vectors, batch), dict(state)

    def pictures(self, variables: Variables) -> dict[str, Image]:
        bmp = Bmp(self.config, Weights(variables, self.provenance, step=None), lambda: self._body)
        scenes = [self._scenes.draw(0, 0, slot)[0] for slot in range(_PICTURES)]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a young network sees crowds
            found = bmp.predict([dataclasses.replace(scene, views=scene.views[:1]) for scene in scenes])
        return {
            f"overlays/{number}": draw_people(scene.views[0].load(), people, self._body.faces)
            for number, (scene, people) in enumerate(zip(scenes, found, strict=True))
        }


def _warn_of_unused_terms(config: BmpConfig, scenes: Mixture, body: BodyModel) -> None:
    posed = config.data.synthetic.weight or any(dataset.offer.genders for dataset in scenes.datasets.values())
    if config.body.licensed and not posed:
        warnings.warn(
            "No dataset of this run has body parameters, so the pose, shape and vertex terms are zero. "
            "docs/datasets-3d.md says how to add them.",
            stacklevel=1,
        )
    for name, dataset in scenes.datasets.items():
        labelled = dataset.table.fingerprint
        if others := sorted(g for g in dataset.offer.genders if not same_shape_space(labelled, g, body.fingerprint)):
            warnings.warn(
                f"{name} has parameters of another body than this run's ({' and '.join(others)} "
                f"{labelled.name if labelled else 'SMPL'}). Those people train the keypoints, but not pose or shape.",
                stacklevel=1,
            )
