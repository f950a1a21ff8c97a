"""LMT, its pelvis network and their 2D pretraining, as one Task for the trainer."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

import smpl_jax
from hmr_core.bodies import OPEN, body_for_training
from hmr_core.data.datasets.locations import FILES
from hmr_core.data.sources import Mixture, missing_data
from hmr_core.data.truth import true_hints
from hmr_core.geometry.affine import Image
from hmr_core.nn.compute import Compute
from hmr_core.nn.dinov2 import load_pretrained, signature
from hmr_core.nn.landmarks import LANDMARKS
from hmr_core.render.overlay import draw_views
from hmr_core.scene import Predictor
from hmr_core.subjects import merge_seen
from hmr_core.training.optimisers import build_optimiser
from hmr_core.training.task import Group, Variables
from hmr_core.weights import Provenance, Weights, load_weights, locate
from lmt_jax import losses
from lmt_jax.checkpoints import SUB_VERTICES, read_weights, start_from, with_landmarks
from lmt_jax.config import FitConfig, LmtConfig
from lmt_jax.examples import PELVIS, Example, ExampleBuilder, learns_meshes
from lmt_jax.network import Network
from lmt_jax.predictor import Lmt
from lmt_jax.visibility import first_pass_meshes, require_same_mesh, visibility
from smpl_jax import BodyModel
from smpl_jax.errors import InputError

_PICTURES = 2
_DRAWS = 200
# Metres on each axis. An untrained pelvis network may point anywhere, and the body must stay in the cuboid.
_GREATEST_PELVIS_ERROR = 0.3


class LmtTask:
    """Trains whichever networks have a loss term. Making one checks every file that the config names.

    Args:
        config: The run's settings.
        single_view: What `config.single_view.source` names. The command line loads it, as it may be of any method.
    """

    def __init__(self, config: LmtConfig, single_view: Predictor | None = None) -> None:
        self.config, self._single_view = config, single_view if config.model.network.visibility else None
        self._body, self._pretrained = training_body(config), load_pretrained(config.model.network.backbone.vit)
        self.constants = self._body, self._pretrained
        self._scenes = Mixture(config.data, self._body)
        _require_labels(config, self._scenes, self._body)
        # A resumed run no longer needs the weights that it started from, and remembers what they saw.
        paths = [locate(name, "lmt") for name in config.start_from]
        seen = [read_weights(path)[1].provenance.seen for path in paths if path.exists()]
        if config.landmarks_from and (path := locate(config.landmarks_from, "bmp")).exists():
            seen.append(load_weights(path, "bmp").provenance.seen)
        if self._single_view:
            require_same_mesh(self._body, self._single_view)
            seen.append(self._single_view.describe().get("trained_on", {}))
        record = dataclasses.asdict(dataclasses.replace(config, data=self._scenes.record))
        self.provenance = Provenance(record, self._body.fingerprint, merge_seen(*seen, self._scenes.seen))
        self._network = Network(config.model.network, Compute(config.train.precision, config.train.remat))
        self._build = ExampleBuilder(config, self._body, self._single_view)

    def example(self, seed: int, step: int, slot: int) -> Example:
        for attempt in range(_DRAWS):  # a photo may show nobody with keypoints
            scene, rng = self._scenes.draw(seed + (attempt << 32), step, slot)
            if example := self._build(rng, scene):
                return example
        raise InputError(f"None of {_DRAWS} scenes in a row shows a person with the labels that this loss needs.")

    def init(self, key: jax.Array) -> Variables:
        model = self.config.model
        variables = dict(self._network.init(key, jnp.zeros((1, 1, model.crop, model.crop, 3), jnp.uint8)))
        variables["constants"] = variables.get("constants", {}) | signature(self._pretrained)
        if model.network.volumetric and model.predicts == "vertices":
            variables["constants"][SUB_VERTICES] = {"indices": jnp.zeros(model.network.points, jnp.int32)}
        return variables

    def warm_start(self, variables: Variables) -> Variables:
        config, network = self.config, self.config.model.network
        if SUB_VERTICES in variables["constants"]:
            variables["constants"][SUB_VERTICES]["indices"] = smpl_jax.subsample(self._body, network.points)
        if config.landmarks_from:
            variables = with_landmarks(variables, config.landmarks_from)
        if config.imagenet and not self._pretrained:
            from hmr_core.nn.imagenet import load_imagenet  # imports the hub's client, which is slow

            for collection, values in load_imagenet(config.imagenet, network.backbone.resnet).items():
                for holder in (variables[collection], variables[collection]["pelvis"]):
                    if "backbone" in holder:
                        holder["backbone"]["resnet"] = jax.tree.map(np.copy, values)
        return start_from(config, self._body.fingerprint, variables, config.start_from)

    def groups(self, params: Any) -> dict[str, Group]:
        config, frozen = self.config, self.config.model.network.backbone.resnet.frozen_modules

        def group_of(path: tuple[Any, ...]) -> str:
            if path[0] == "pelvis" and not config.loss.trains_pelvis:
                return "frozen"
            if LANDMARKS in path and not config.backbone_rate:
                return "frozen"
            if "resnet" in path and path[path.index("resnet") + 1] in frozen:
                return "frozen"
            return "backbone" if config.backbone_rate and "backbone" in path else "network"

        optimisers = {"network": config.optimiser}
        if config.backbone_rate:
            optimisers["backbone"] = dataclasses.replace(
                config.optimiser, name="adam", learning_rate=config.backbone_rate
            )
        names = traverse_util.path_aware_map(lambda path, _: group_of(path), params)
        return {
            name: Group(
                jax.tree.map(name.__eq__, names),
                build_optimiser(optimiser, config.train.steps),
                dataclasses.asdict(config.loss),
            )
            for name, optimiser in optimisers.items()
        }

    def loss(
        self, variables: Variables, constants: tuple[BodyModel, Variables], batch: Example, key: jax.Array
    ) -> tuple[dict[str, jax.Array], Variables]:
        body, variables = constants[0], variables | constants[1]

        def terms(network: Network) -> dict[str, jax.Array]:
            return _terms(self.config, network, variables, body, batch)

        found, state = self._network.apply(variables, method=terms, mutable=["batch_stats"])
        return found, dict(state)

    def pictures(self, variables: Variables) -> dict[str, Image]:
        config, weights = self.config, Weights(variables, self.provenance, step=None)
        lmt = Lmt(dataclasses.replace(config, fit=FitConfig()), weights, self._body, self._single_view)
        pictures = {}
        for number in range(_PICTURES):
            scene = self._scenes.draw(0, 0, number)[0]
            if all(view.camera for view in scene.views) and (hints := true_hints(scene)[:1]):
                with warnings.catch_warnings(action="ignore", category=UserWarning):  # a young network fits badly
                    (people,) = lmt.predict([dataclasses.replace(scene.without_labels(), hints=hints)])
                images = [view.load() for view in scene.views]
                pictures[f"overlays/{number}"] = draw_views(images, scene.cameras(), people, self._body.faces)
        return pictures


def training_body(config: LmtConfig) -> BodyModel:
    """Loads the run's body, after listing together every file that the run lacks."""
    missing = []
    if config.model.network.volumetric and config.fit.vposer and not Path(config.fit.vposer).is_file():
        missing.append(
            f"fit.vposer={config.fit.vposer!r}: {FILES['vposer'][1]}, for the fit after training; "
            "or '' for the prior that ships here"
        )
    source = config.single_view.source
    wanted = config.model.network.volumetric and config.model.network.visibility
    if wanted and (source or config.single_view.required) and not (source and locate(source, "bmp").exists()):
        missing.append(f"single_view.source={source!r}: a BMP run for this body, or the .npz that `hmr label` makes")
    missing += missing_data(config.data, open_body=config.body.model == OPEN, meshes=learns_meshes(config))
    if missing:  # alone they stop only a new run, since a resumed one no longer needs them
        earlier = [run for run in config.start_from if not locate(run, "lmt").exists()]
        missing += [f"start_from: {run}, an earlier stage" for run in earlier]
    return body_for_training(config.body, ("model", "h36m_regressor"), missing)


def _require_labels(config: LmtConfig, scenes: Mixture, body: BodyModel) -> None:
    """Refuses data on which a term of the loss would always be zero."""
    offers = [dataset.offer for dataset in scenes.datasets.values()]
    if config.loss.needs_rig and not scenes.has_rigs:
        raise InputError(
            "A 3D loss needs scenes from several cameras, with absolute 3D labels. Give such a dataset a weight and "
            "at least two cameras, or set data.synthetic.views to 2 or more."
        )
    if not (config.data.synthetic.weight or scenes.has_rigs or any(offer.in_2d for offer in offers)):
        raise InputError(f"The heatmaps need 2D keypoints, and there are none in {', '.join(scenes.datasets)}.")
    if not learns_meshes(config):
        return
    meshed = {name: dataset.table.fingerprint for name, dataset in scenes.datasets.items() if dataset.offer.body_on_rig}
    if not (meshed or scenes.has_synthetic_rigs):
        raise InputError(
            f"The loss needs meshes, and no calibrated scene of {', '.join(scenes.datasets)} has body parameters. "
            "Add fitted ones (`hmr fit`, in docs/datasets-3d.md), or learn joints alone with the +lt_fitting row."
        )
    for name, labelled in meshed.items():
        if labelled:
            body.fingerprint.require(labelled, ("shape_space",), f"the labels of {name}")
        elif body.fingerprint.is_open:
            raise InputError(f"Body mismatch: the meshes of {name} are SMPL's. Set body.model to your SMPL file.")


def _terms(
    config: LmtConfig, network: Network, variables: Variables, body: BodyModel, batch: Example
) -> dict[str, jax.Array]:
    weights, shape, terms = config.loss, config.model.network, {}
    centred = shape.volumetric and config.sampling.pelvis == "algebraic"
    if weights.trains_pelvis or centred:
        sighted = network.keypoints(batch.crops, train=weights.trains_pelvis)
        if weights.heatmaps:
            terms["heatmaps"] = losses.heatmap_loss(shape, sighted, batch)
        if weights.heatmap_entropy:
            terms["heatmap_entropy"] = losses.heatmap_entropy(shape, sighted, batch)
        if weights.triangulation or centred:
            joints = losses.algebraic_joints(sighted, batch)
        if weights.triangulation:
            terms["triangulation"] = losses.triangulation_loss(joints, batch)
        if centred:
            batch = _recentred(batch, jax.lax.stop_gradient(joints[:, PELVIS]))
    if not shape.volumetric:
        return terms

    features = sighted.features if shape.shared_backbone else network.features(batch.crops, train=True)
    true, labelled, seen = batch.joints, batch.has_joints, None
    if config.model.predicts == "vertices":
        indices = variables["constants"][SUB_VERTICES]["indices"]
        true, labelled = batch.vertices[:, indices], batch.has_vertices[:, None]
        if shape.visibility:
            meshes = batch.meshes
            if meshes is None:
                meshes = _first_pass(network, *jax.lax.stop_gradient((variables, features)), body, batch, indices)
            seen = visibility(meshes, body, indices) * ~batch.withheld[:, None, None]
    predicted = network.points(features, seen, batch.projections, batch.present, train=True)
    return terms | {"points": losses.point_loss(predicted, true, labelled)}


def _first_pass(
    network: Network, variables: Variables, features: jax.Array, body: BodyModel, batch: Example, indices: jax.Array
) -> jax.Array:
    """Makes the meshes as prediction will, so that their visibility is as wrong as it will be then."""
    unknown = jnp.zeros((*batch.present.shape, len(indices)))
    points: Any = Network(network.config, network.compute, parent=None).apply(
        variables, features, unknown, batch.projections, batch.present, method="points"
    )
    return first_pass_meshes(points, batch.eyes, body, indices)


def _recentred(batch: Example, pelvis: jax.Array) -> Example:
    """Moves each cuboid's centre to a point of its own frame."""
    centre = jnp.nan_to_num(pelvis).clip(-_GREATEST_PELVIS_ERROR, _GREATEST_PELVIS_ERROR)[:, None]
    shift = (batch.projections[..., :3] * centre[:, None]).sum(-1)
    moved = {name: getattr(batch, name) - centre for name in ("eyes", "joints", "vertices")}
    return batch._replace(projections=jnp.asarray(batch.projections).at[..., 3].add(shift), **moved)
