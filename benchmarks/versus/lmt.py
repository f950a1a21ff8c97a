"""LMT's rows."""

import functools
from typing import Any

import jax
import numpy as np
import torch

import smpl_jax
from benchmarks.fitting_cases import with_noise
from benchmarks.pytorch import lmt as peer
from benchmarks.pytorch.fitting import PaperFit
from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import tensor
from benchmarks.versus.contest import Call, Contest, OurStep, chained, peer_device
from benchmarks.versus.rows import Settings
from benchmarks.versus.tasks import batch_of, paper_task, random_variables
from hmr_core.data.poses import PosePrior
from hmr_core.geometry.affine import Affine
from hmr_core.geometry.camera import Camera
from hmr_core.nn.compiling import compiler_options
from hmr_core.nn.compute import Compute, Precision
from lmt_jax.checkpoints import SUB_VERTICES
from lmt_jax.network import Network, prepare
from lmt_jax.visibility import visibility
from lmt_jax.volume import cuboid_axes, soft_argmax, unproject
from smpl_jax.fitting import Adam, fit_vertices

_VIEWS = 4
_MESH_TOLERANCE = 0.1  # of the distance from the pelvis, so about 5 cm: the two solvers have different priors


class Inference:
    """Random weights find no body, so before the fit both sides shift their points onto one, with LMT's own error."""

    def __init__(self, settings: Settings, precision: Precision) -> None:
        task, self._device, rng = paper_task("lmt", settings.size), peer_device(), np.random.default_rng(0)
        model, self._body = task.config.model, smpl_jax.load("open")
        variables = {name: _without_pelvis(part) for name, part in random_variables(task).items()}
        self._indices, self._crop = variables["constants"][SUB_VERTICES]["indices"], model.crop
        self._network, self._prepared = Network(model.network, Compute(precision)), prepare(variables, precision)
        network = peer.Network(model.network, variables, dtype=getattr(torch, precision))
        self._their_network = network.requires_grad_(False).to(self._device)

        crops = rng.integers(0, 256, (1, _VIEWS, model.crop, model.crop, 3), np.uint8)
        inputs = crops, np.float32(rng.choice([-1, 1], (1, _VIEWS, len(self._indices)))), _ring(model.crop)[None]
        self._inputs, self._their_inputs = jax.device_put(inputs), [tensor(array, self._device) for array in inputs]
        self._present = jax.device_put(np.ones((1, _VIEWS), bool))
        pose = PosePrior.load("held_out").sample(rng)
        person = self._body(betas=np.float32(rng.normal(size=10)), global_orient=pose[0], body_pose=pose[1:])
        self._targets = with_noise(np.asarray(person.vertices)[None, self._indices], rng)

        self._features = self._jitted("features", volumes=False)
        self._volume = self._jitted("points")
        self._peer = functools.cache(lambda form: torch.no_grad()(form(self._their_network)))
        self._stages = functools.cache(self._our_stages), functools.cache(self._their_stages)

    def contest(self, row: str) -> Contest:
        if row == "lmt-mesh":
            ours, theirs = self._stages
            return Contest(
                self._our_mesh,
                self._their_mesh,
                lambda: ours() | {"fitting": lambda: self._our_fit(self._targets)},
                theirs,
                rest="fitting",
                counted=False,
                tolerances={"mesh": _MESH_TOLERANCE},
            )
        return Contest(
            lambda: lambda: {"points": self._our_points()},
            lambda form: lambda: {"points": self._peer(form)(*self._their_inputs)},
            *self._stages,
        )

    def _jitted(self, method: Any, volumes: bool = True) -> Any:
        applied = functools.partial(self._network.apply, method=method)
        options = compiler_options(volumes=volumes, bfloat16=self._network.compute.precision == "bfloat16")
        return functools.partial(jax.jit(applied, compiler_options=options), self._prepared)

    def _our_points(self) -> jax.Array:
        crops, seen, projections = self._inputs
        return self._volume(self._features(crops), seen, projections, self._present)

    def _our_fit(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(fit_vertices(self._body, points[0], indices=self._indices).vertices)

    def _our_mesh(self) -> Call:
        shift = self._targets - np.asarray(self._our_points())

        def call() -> dict[str, np.ndarray]:
            points = np.asarray(self._our_points())
            return {"points": points, "mesh": self._our_fit(points + shift)}

        return call

    def _their_mesh(self, form: Form) -> Call:
        network, fit = self._peer(form), PaperFit(self._body, self._indices, Adam(), form, device=self._device)
        shift = tensor(self._targets, self._device) - network(*self._their_inputs)

        def call() -> dict[str, torch.Tensor]:
            points = network(*self._their_inputs)
            return {"points": points.cpu(), "mesh": fit(points + shift)[0].cpu()}

        return call

    def _our_stages(self) -> dict[str, Call]:
        (crops, seen, projections), config = self._inputs, self._network.config
        axes = cuboid_axes(config.grid, config.side)
        onto_maps = Affine.resize((config.backbone.stride,) * 2, (1, 1)).matrix @ np.asarray(projections)
        lift = self._jitted(
            lambda network, features, seen, *views: unproject(network.fusion(features, seen), *views, axes, False)
        )
        views = seen, jax.device_put(np.float32(onto_maps)), self._present
        return chained(
            crops,
            backbone=self._features,
            unprojection=lambda features: lift(features, *views),
            V2V=self._jitted(lambda network, volume: network.v2v(volume)),
            **{"soft-argmax": self._jitted(lambda _, logits: soft_argmax(logits, axes))},
        )

    def _their_stages(self) -> dict[str, Call]:
        network, (crops, *views) = self._their_network, self._their_inputs
        return chained(
            crops,
            backbone=network.features,
            unprojection=lambda features: network.unproject(features, *views),
            V2V=network.v2v,
            **{"soft-argmax": network.soft_argmax},
        )


class Training:
    """The volumetric network with live BatchNorm and two Adams. Our step also casts the rays for the visibility."""

    def __init__(self, settings: Settings, precision: Precision) -> None:
        self._task = paper_task("lmt", settings.size, {"train.precision": precision})
        self._size = settings.batch or (3 if peer_device() == "cuda" else 1)

    def contest(self, row: str) -> Contest:
        task, variables, batch = self._task, random_variables(self._task), batch_of(self._task, self._size)
        variables = {name: _without_pelvis(part) for name, part in variables.items()}
        indices = variables["constants"][SUB_VERTICES]["indices"]
        batch = batch._replace(meshes=batch.vertices[:, None] - batch.eyes[:, :, None])
        theirs = {"crops": batch.crops, "projections": batch.projections, "points": batch.vertices[:, indices]}
        theirs["visibility"] = np.asarray(jax.jit(visibility)(batch.meshes, smpl_jax.load("open"), indices))
        return Contest(
            lambda: OurStep(task, variables, batch),
            lambda form: peer.LmtTrainer(task.config, variables, theirs, form, peer_device()),
            batch=self._size,
        )


def _without_pelvis(collection: dict[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in collection.items() if name != "pelvis"}


def _ring(side: int) -> np.ndarray:
    """Projections of cameras about the cuboid, onto crops of this side. Each misses some of its corners."""
    angles = 2 * np.pi * np.arange(_VIEWS) / _VIEWS + 0.3
    positions = np.stack([4 * np.cos(angles), np.ones(_VIEWS), 4 * np.sin(angles)], axis=1)
    camera = Camera.from_focal(1.7 * side, (side, side))
    return np.float32([camera.looking_at(np.zeros(3), position=position).projection for position in positions])
