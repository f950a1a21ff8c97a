"""BMP as a Task for the trainer."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from bmp_jax.checkpoints import read_weights, start_from
from bmp_jax.config import BmpConfig
from bmp_jax.discriminator import Discriminator
from bmp_jax.examples import ExampleBuilder
from bmp_jax.feature_cache import FeatureCache, thinned
from bmp_jax.look import LOOK
from bmp_jax.losses import look_terms, loss_terms
from bmp_jax.meshes import mean_vector
from bmp_jax.network import DISCRIMINATOR, Network, trainable
from bmp_jax.predictor import Bmp, normalise
from bmp_jax.second_look import look_network
from bmp_jax.targets import Example
from hmr_core.bodies import OPEN, body_for_training, mean_parameters, rest_keypoints
from hmr_core.data.sources import Mixture, missing_data
from hmr_core.geometry.affine import Image
from hmr_core.nn.compute import Compute
from hmr_core.nn.dinov2 import load_pretrained, signature
from hmr_core.nn.landmarks import HINTS
from hmr_core.nn.vit import ADAPTERS
from hmr_core.render.overlay import draw_people
from hmr_core.scene import same_shape_space
from hmr_core.subjects import merge_seen
from hmr_core.training.optimisers import build_optimiser
from hmr_core.training.task import Group, Variables
from hmr_core.weights import Provenance, Weights, locate
from smpl_jax import BodyModel, MissingFileError, PointModel

_PICTURES = 4
_ABOUT_OBJECTS = "PASCAL VOC 2012, or a folder of RGBA cut-outs; or '' for drawn shapes"
_ABOUT_BODIES = "MoSh's mosh_annot.npz or folder, or a folder of AMASS; or '' for the pose prior that ships here"
_ABOUT_DEPTHS = "what `hmr label --depths` makes with the first stage (docs/bmp.md); or '' for true depth alone"


class BmpTask:
    """Trains the network on a mixture of scenes. Making one checks every file that the config names."""

    def __init__(self, config: BmpConfig) -> None:
        self.config = config
        self._body = body_for_training(config.body, also_missing=_missing_files(config))
        self._mean = mean_vector(config.model, *mean_parameters(config.body))
        self._scenes = Mixture(config.data, self._body)
        self._build = ExampleBuilder(config, self._body, adapts=bool(self._scenes.datasets))
        _warn_of_unused_terms(config, self._scenes, self._body)
        self._network = Network(config.model.network)
        recorded = dataclasses.replace(config, data=self._scenes.record)
        record = dataclasses.asdict(recorded)
        seen = [self._scenes.seen, self._build.pseudo.seen if self._build.pseudo else {}]
        # A resumed run no longer needs the weights that it started from, and remembers what they saw.
        if config.start_from and _start(config).exists():
            seen.append(read_weights(_start(config))[1].provenance.seen)
        self.provenance = Provenance(record, self._body.fingerprint, merge_seen(*seen), rest_keypoints(self._body))
        self._pretrained = load_pretrained(config.model.network.vit)
        self.constants = self._body, self._body.keypoint_model("superset"), self._pretrained
        self.cache = FeatureCache(recorded, self._pretrained, self._new_example) if config.cache.examples else None

    def example(self, seed: int, step: int, slot: int) -> Example:
        return (self.cache.draw if self.cache else self._new_example)(seed, step, slot)

    def _new_example(self, seed: int, step: int, slot: int) -> Example:
        scene, rng = self._scenes.draw(seed, step, slot)
        return self._build(rng, scene)

    def init(self, key: jax.Array) -> Variables:
        model = self.config.model
        side = model.canvas[0] if self._pretrained else 64
        variables = self._network.init(key, jnp.zeros((1, side, side, 3), jnp.float32))
        params = dict(variables["params"])
        if side := model.look.side:
            crop = jnp.zeros((1, side, side, 3), jnp.uint8), jnp.zeros((1, len(HINTS), 2))
            params[LOOK] = look_network(model).init(jax.random.fold_in(key, 2), *crop)["params"]
        if self.config.loss.weights.adversarial:
            sample = jnp.zeros((23, 3, 3)), jnp.zeros(self._body.num_betas)
            params[DISCRIMINATOR] = Discriminator().init(jax.random.fold_in(key, 1), *sample)["params"]
        constants = {"mean": jnp.asarray(self._mean)} | signature(self._pretrained)
        return {**variables, "params": params, "constants": constants}

    def warm_start(self, variables: Variables) -> Variables:
        if self.config.start_from:
            if not _start(self.config).exists():
                raise MissingFileError(f"This is missing: {_about_start(self.config)}")
            return start_from(self.config, self._body.fingerprint, variables, _start(self.config))
        if self._pretrained or not self.config.imagenet:
            return variables
        from hmr_core.nn.imagenet import load_imagenet  # imports the hub's client, which is slow

        backbone = load_imagenet(self.config.imagenet, self.config.model.network.backbone)
        return variables | {name: variables[name] | {"backbone": values} for name, values in backbone.items()}

    def groups(self, params: Any) -> dict[str, Group]:
        config = self.config
        members, weights = trainable(config.model.network, params), dataclasses.asdict(config.loss.weights)
        weights |= {f"look_{name}": weight for name, weight in weights.items()}
        settings = {"network": (config.optimiser, weights)}
        if config.backbone_rate:
            own = dataclasses.replace(config.optimiser, name="adam", learning_rate=config.backbone_rate)
            settings["backbone"] = own, weights
        if DISCRIMINATOR in params:
            settings[DISCRIMINATOR] = config.optimiser, {"discriminator": config.loss.weights.adversarial}

        def among(group: str) -> Any:
            def belongs(path: Any, member: bool) -> bool:
                part = "backbone" if path[-2].key == ADAPTERS else path[0].key
                return member and group == (part if part in settings else "network")

            return jax.tree.map_with_path(belongs, members)

        return {
            name: Group(among(name), build_optimiser(optimiser, config.train.steps), terms)
            for name, (optimiser, terms) in settings.items()
        }

    def loss(
        self, variables: Variables, constants: tuple[BodyModel, PointModel, Variables], batch: Example, key: jax.Array
    ) -> tuple[dict[str, jax.Array], Variables]:
        config, (body, skeleton, pretrained) = self.config, constants
        compute, variables = Compute(config.train.precision, config.train.remat), variables | pretrained
        inputs = thinned(key, batch.image, config.cache.dropout) if self.cache else normalise(batch.image)
        (logits, vectors), state = self._network.clone(compute=compute).apply(
            variables, inputs, batch.cells, train=True, method="at_cells", mutable=["batch_stats"]
        )
        settings = config.model, config.loss, body, skeleton
        terms = loss_terms(*settings, logits, vectors, batch, variables["params"].get(DISCRIMINATOR))
        if batch.looks:
            crops = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), batch.looks)
            own = variables | {"params": variables["params"][LOOK]}
            inputs = (
                thinned(jax.random.fold_in(key, 1), crops.image, config.cache.dropout) if self.cache else crops.image
            )
            looked: Any = look_network(config.model, compute).apply(own, inputs, crops.hints)
            terms |= look_terms(*settings, looked, crops)
        return terms, dict(state)

    def pictures(self, variables: Variables) -> dict[str, Image]:
        bmp = Bmp(self.config, Weights(variables, self.provenance, step=None), lambda: self._body)
        scenes = [self._scenes.draw(0, 0, slot)[0] for slot in range(_PICTURES)]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a young network sees crowds
            found = bmp.predict([dataclasses.replace(scene, views=scene.views[:1]) for scene in scenes])
        return {
            f"overlays/{number}": draw_people(scene.views[0].load(), people, self._body.faces)
            for number, (scene, people) in enumerate(zip(scenes, found, strict=True))
        }


def _missing_files(config: BmpConfig) -> list[str]:
    """Returns a line for each thing that the run lacks, apart from its body's files."""
    occlusion, weights = config.occlusion, config.loss.weights
    named = [
        ("occlusion.objects", occlusion.placement != "none" and occlusion.objects, _ABOUT_OBJECTS),
        ("real_bodies", weights.adversarial and config.real_bodies, _ABOUT_BODIES),
        ("pseudo_depth", weights.ordinal and config.pseudo_depth, _ABOUT_DEPTHS),
    ]
    lines = [f"{key}={name!r}: {about}" for key, name, about in named if name and not Path(str(name)).exists()]
    lines += missing_data(config.data, open_body=config.body.model == OPEN)
    if lines and config.start_from and not _start(config).exists():  # alone, it stops only a new run
        lines.append(_about_start(config))
    return lines


def _start(config: BmpConfig) -> Path:
    return locate(config.start_from, "bmp")


def _about_start(config: BmpConfig) -> str:
    return f"start_from={config.start_from!r}: an earlier run, such as the first stage (docs/bmp.md); or '' for none"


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
