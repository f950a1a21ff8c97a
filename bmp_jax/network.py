"""BMP's network: a ResNet, a pyramid of square grids, and two towers that all levels share."""

import dataclasses
import functools
import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bmp_jax.pyramid import FINEST_LEVEL, Pyramid
from hmr_core.nn.compute import Compute, Precision, widened
from hmr_core.nn.convolution import convolve_maps
from hmr_core.nn.layers import Conv, ConvGroupNorm, prepare_layers
from hmr_core.nn.maps import Sizes, join_maps, split_maps
from hmr_core.nn.resnet import ResNet, ResNetConfig
from hmr_core.nn.vit import Vit, VitConfig
from smpl_jax.errors import InputError

MEAN_CHANNELS = 157
"""Pose (144), shape (10) and camera (3): the leading mesh channels, which are predicted as offsets from a mean."""

DISCRIMINATOR = "discriminator"
"""The entry of a run's "params" that only training uses."""

Maps = list[Float[Array, "batch _ _ _"]]


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """The shape of the network. The defaults are the paper's.

    Attributes:
        backbone: The ResNet.
        levels: Pyramid levels in rising order; level n has stride 2ⁿ. The last may lie one past the backbone's.
        grids: Cells along each side of each level's grid.
        pyramid_channels: Width of the pyramid.
        person_channels: Width of the tower that finds people.
        person_depth: Its number of 3×3 layers.
        mesh_channels: Width of the tower that predicts their meshes.
        mesh_depth: Its number of 3×3 layers.
        predicts_depth: Whether the confidence is followed by a depth channel, which the authors' code lacks.
        single_map: For the paper's baselines, how all levels are joined into one grid: summed, concatenated, or
            concatenated and convolved.
        vit: If it names a model, that takes the ResNet's place, and each grid is a resized projection of its one map.
    """

    backbone: ResNetConfig = dataclasses.field(default_factory=ResNetConfig)
    levels: tuple[int, ...] = (2, 3, 4, 5, 6)
    grids: tuple[int, ...] = (40, 36, 24, 16, 12)
    pyramid_channels: int = 256
    person_channels: int = 256
    person_depth: int = 7
    mesh_channels: int = 256
    mesh_depth: int = 7
    predicts_depth: bool = True
    single_map: Literal["", "sum", "concatenate", "convolve"] = ""
    vit: VitConfig = dataclasses.field(default_factory=VitConfig)

    def __post_init__(self) -> None:
        available = range(FINEST_LEVEL, FINEST_LEVEL + len(self.backbone.blocks) + 1)
        if not self.levels or list(self.levels) != [level for level in available if level in self.levels]:
            raise InputError(f"levels {self.levels}: choose from {tuple(available)}, in rising order.")
        if len(self.grids) != (1 if self.single_map else len(self.levels)) or min(self.grids) < 1:
            wanted = "the single map" if self.single_map else f"each of the levels {self.levels}"
            raise InputError(f"grids {self.grids}: give one positive size for {wanted}.")
        if min(self.pyramid_channels, self.person_channels, self.mesh_channels) < 1:
            raise InputError("pyramid_channels, person_channels and mesh_channels must be positive.")
        if self.vit.pretrained and self.single_map:
            raise InputError("single_map joins a ResNet's levels. With a ViT, give one level and one grid.")
        if min(self.person_depth, self.mesh_depth) < 0:
            raise InputError("person_depth and mesh_depth must not be negative.")

    @property
    def output_channels(self) -> int:
        """The length of a mesh vector: the mean's channels, the confidence logit and perhaps the depth."""
        return MEAN_CHANNELS + 1 + self.predicts_depth

    @property
    def sizes(self) -> Sizes:
        """The (height, width) of each level's grid."""
        return tuple((grid, grid) for grid in self.grids)


class Network(nn.Module):
    """Normalised images to raw maps.

    Its collections are "params" ("backbone" or "vit", "pyramid" and "head"), "batch_stats", which changes only in
    training with live BatchNorm, and "constants", whose "mean" starts at zero and is the caller's to fill in. The maps
    are float32 at any precision.
    """

    config: NetworkConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        if config.vit.pretrained:
            self.vit = Vit(config.vit, self.compute)
            self.pyramid: nn.Module = _Resized(config.grids, config.pyramid_channels)
        else:
            self.backbone = ResNet(config.backbone, self.compute)
            self.pyramid = Pyramid(config.levels, config.grids, config.pyramid_channels, config.single_map)
        self.head = _Head(config, self.compute)
        self.mean = self.variable("constants", "mean", jnp.zeros, (MEAN_CHANNELS,))

    def __call__(self, inputs: Float[Array, "batch height width 3"], train: bool = False) -> tuple[Maps, Maps]:
        """Returns each level's person logits (batch, G, G, 1) and mesh vectors (batch, G, G, C), means included."""
        person, mesh = self._predict(inputs, None, train)
        return split_maps(person, self.config.sizes), split_maps(mesh, self.config.sizes)

    def at_cells(
        self, inputs: Float[Array, "batch height width 3"], cells: Int[Array, "batch n"], train: bool = False
    ) -> tuple[Float[Array, "batch cells"], Float[Array, "batch n channels"]]:
        """Returns the person logit of every cell, and the mesh vectors of the chosen ones.

        Cells are numbered row by row, one level after another.
        """
        person, mesh = self._predict(inputs, cells, train)
        return person[..., 0], mesh

    def _predict(self, inputs: Array, cells: Array | None, train: bool) -> tuple[Array, Array]:
        features = self.compute.cast(self.vit(inputs)) if self.config.vit.pretrained else self.backbone(inputs, train)
        person, mesh = self.head(join_maps(self.pyramid(features)), cells)
        return person, mesh + jnp.pad(self.mean.value, (0, mesh.shape[-1] - MEAN_CHANNELS))


class _Resized(nn.Module):
    """A ViT's one map as a map for each grid."""

    grids: tuple[int, ...]
    channels: int

    @nn.compact
    def __call__(self, tokens: Float[Array, "batch rows columns _"]) -> Maps:
        maps = [nn.Dense(self.channels, dtype=tokens.dtype, name=f"level{n}")(tokens) for n in range(len(self.grids))]
        shapes = [(len(tokens), grid, grid, self.channels) for grid in self.grids]
        return [jax.image.resize(level, shape, "linear") for level, shape in zip(maps, shapes, strict=True)]


class _Head(nn.Module):
    config: NetworkConfig
    compute: Compute

    @nn.compact
    def __call__(self, features: Float[Array, "batch cells channels"], cells: Array | None) -> tuple[Array, Array]:
        config, sizes, run = self.config, self.config.sizes, self.compute.run

        person = features
        for index in range(config.person_depth):
            person = nn.relu(run(ConvGroupNorm(config.person_channels, name=f"person{index}"), person, sizes))
        # Every cell starts at a probability of 1%, as the focal loss needs.
        person_output = Conv(1, 3, 0.01, -math.log(99), name="person_output")
        person = person_output(widened(person), functools.partial(convolve_maps, sizes=sizes))

        coordinates = jnp.broadcast_to(_coordinates(config.grids), (*features.shape[:2], 2))
        mesh = jnp.concatenate([features, coordinates], axis=-1, dtype=features.dtype)
        for index in range(config.mesh_depth):
            mesh = nn.relu(run(ConvGroupNorm(config.mesh_channels, name=f"mesh{index}"), mesh, sizes))
        if cells is not None:
            mesh = jnp.take_along_axis(mesh, cells[..., None], axis=1, mode="clip")
        mesh_output = Conv(config.output_channels, 1, 0.001, name="mesh_output")
        return person, mesh_output(widened(mesh)[:, None])[:, 0]


def _coordinates(grids: tuple[int, ...]) -> Float[np.ndarray, "cells 2"]:
    """Each cell's x and y, from -1 to 1 inclusive."""
    axes = [np.linspace(-1, 1, grid, dtype=np.float32) for grid in grids]
    return np.concatenate([np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2) for axis in axes])


def trainable(config: NetworkConfig, params: Any) -> Any:
    """Returns a tree like `params` that is False at the backbone's frozen layers and True elsewhere."""
    frozen = {("backbone", module) for module in config.backbone.frozen_modules}
    return jax.tree.map_with_path(lambda path, _: (path[0].key, path[1].key) not in frozen, params)


def prepare(config: NetworkConfig, variables: Any) -> Any:
    """Does once, on the host, the work that depends on the weights alone. The result is for `infer`."""
    del config  # Each layer's variables say all that is needed.
    params = {name: part for name, part in variables["params"].items() if name != DISCRIMINATOR}
    return prepare_layers({**variables, "params": params})


def infer(
    config: NetworkConfig, prepared: Any, inputs: Float[Array, "batch height width 3"], precision: Precision = "float32"
) -> tuple[Maps, Maps]:
    """Returns the maps of `Network`, faster. Jit it with `config` and `precision` static, but not `prepared`."""
    return Network(config, Compute(precision)).apply(prepared, inputs)  # type: ignore[return-value]
