"""Trains a variational autoencoder of VPoser's architecture, whose decoder is the `adam` solver's pose prior."""

import dataclasses
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from pydantic import NonNegativeFloat, PositiveInt

import smpl_jax
from hmr_core.geometry.affine import Image
from hmr_core.priors.folders import read_poses
from hmr_core.training.optimisers import OptimiserConfig, build_optimiser
from hmr_core.training.task import Group, TrainConfig, Variables
from hmr_core.weights import Provenance, load_weights
from smpl_jax.fitting.vposer import JOINTS, VPoser
from smpl_jax.rotations import matrix_from_rotvec, sixd_from_matrix

METHOD = "prior"
_SLOPE = 0.2
_VERTEX_STRIDE = 64


@dataclasses.dataclass(frozen=True)
class AutoencoderConfig:
    """The defaults are VPoser's sizes."""

    latents: PositiveInt = 32
    width: PositiveInt = 512


@dataclasses.dataclass(frozen=True)
class LossWeights:
    """Weights of the mean vertex distance in metres, the mean chordal distance of rotations, and the divergence."""

    vertices: NonNegativeFloat = 4.0
    rotations: NonNegativeFloat = 1.0
    divergence: NonNegativeFloat = 1e-3


@dataclasses.dataclass(frozen=True)
class PriorConfig:
    """A run that trains a pose prior.

    Attributes:
        data: A folder of motion capture; see `read_poses`.
        jitter: Radians of noise on every axis, so that the decoder can also reach poses just beside the capture.
    """

    method: str = METHOD
    data: str = "data/mocap"
    jitter: NonNegativeFloat = 0.03
    model: AutoencoderConfig = dataclasses.field(default_factory=AutoencoderConfig)
    loss: LossWeights = dataclasses.field(default_factory=LossWeights)
    optimiser: OptimiserConfig = dataclasses.field(default_factory=OptimiserConfig)
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)


class _Encoder(nn.Module):
    config: AutoencoderConfig

    @nn.compact
    def __call__(self, angles: Float[Array, "batch 63"]) -> tuple[Array, Array]:
        """Returns the latent's mean and standard deviation."""
        for _ in range(2):
            normalised = nn.BatchNorm(use_running_average=False, momentum=0.9)(angles)
            angles = nn.leaky_relu(nn.Dense(self.config.width)(normalised), _SLOPE)
        mean, spread = jnp.split(nn.Dense(2 * self.config.latents)(angles), 2, axis=-1)
        return mean, nn.softplus(spread)


def load_decoder(path: str | Path) -> VPoser:
    """Returns the prior of a run folder or weights file. Its `save` writes a file for `VPoser.load`."""
    return _decoder(jax.device_put(load_weights(Path(path), METHOD).variables["params"]))


def _decoder(params: dict[str, Any]) -> VPoser:
    layers = (params["decoder"][f"dense_{index}"] for index in range(3))
    return VPoser(tuple((layer["kernel"], layer["bias"]) for layer in layers), _SLOPE)


class PriorTask:
    """Reconstructs poses through a normal latent. Rotations are judged also by how far they move the open body."""

    def __init__(self, config: PriorConfig) -> None:
        self._config, self._encoder = config, _Encoder(config.model)
        self._poses = read_poses(Path(config.data).expanduser())
        self._cumulative = self._poses.probabilities.cumsum()
        body = smpl_jax.load("open")
        self.constants = body.subset(np.arange(0, body.num_vertices, _VERTEX_STRIDE))
        self.provenance = Provenance(dataclasses.asdict(config), None, {"mocap": list(self._poses.subjects)})

    def example(self, seed: int, step: int, slot: int) -> Float[np.ndarray, "21 3"]:
        draw = np.random.default_rng((seed, step, slot)).random() * self._cumulative[-1]
        return self._poses.rotvecs[self._cumulative.searchsorted(draw), 1 : 1 + JOINTS]

    def init(self, key: Array) -> Variables:
        model, keys = self._config.model, jax.random.split(key, 3)
        encoder = self._encoder.init(keys[0], jnp.zeros((2, 3 * JOINTS)))
        kernel = nn.initializers.lecun_normal()
        rest_pose = jnp.tile(sixd_from_matrix(jnp.eye(3)), JOINTS)
        decoder = {
            "dense_0": {"kernel": kernel(keys[1], (model.latents, model.width)), "bias": jnp.zeros(model.width)},
            "dense_1": {"kernel": kernel(keys[2], (model.width, model.width)), "bias": jnp.zeros(model.width)},
            "dense_2": {"kernel": jnp.zeros((model.width, 6 * JOINTS)), "bias": rest_pose},
        }
        return {"params": {"encoder": encoder["params"], "decoder": decoder}, "batch_stats": encoder["batch_stats"]}

    def warm_start(self, variables: Variables) -> Variables:
        return variables

    def groups(self, params: Any) -> dict[str, Group]:
        optimiser = build_optimiser(self._config.optimiser, self._config.train.steps)
        return {"all": Group(jax.tree.map(lambda _: True, params), optimiser, dataclasses.asdict(self._config.loss))}

    def loss(
        self, variables: Variables, constants: smpl_jax.BodyModel, batch: Float[Array, "batch 21 3"], key: Array
    ) -> tuple[dict[str, Array], Variables]:
        jitter_key, latent_key = jax.random.split(key)
        angles = batch + self._config.jitter * jax.random.normal(jitter_key, batch.shape)
        encoder = {"params": variables["params"]["encoder"], "batch_stats": variables["batch_stats"]}
        (mean, spread), state = self._encoder.apply(encoder, angles.reshape(len(batch), -1), mutable="batch_stats")
        decoded = _decoder(variables["params"]).decode(mean + spread * jax.random.normal(latent_key, mean.shape))
        true = matrix_from_rotvec(angles)

        def vertices(rotations: Array) -> Array:
            hands = jnp.broadcast_to(jnp.eye(3), (len(batch), 2, 3, 3))
            return constants(body_pose=jnp.concatenate([rotations, hands], axis=1), rotation="matrix").vertices

        terms = {
            "vertices": _mean_length(vertices(decoded) - vertices(true)),
            "rotations": _mean_length((decoded - true).reshape(-1, 9)),
            "divergence": jnp.sum((mean**2 + spread**2 - 1) / 2 - jnp.log(spread), axis=-1).mean(),
        }
        return terms, dict(state)

    def pictures(self, variables: Variables) -> dict[str, Image]:
        return {}


def _mean_length(vectors: Array) -> Array:
    # Points on the pelvis never move, and the length of zero has no gradient.
    return jnp.sqrt(jnp.sum(vectors**2, axis=-1) + 1e-8).mean()
