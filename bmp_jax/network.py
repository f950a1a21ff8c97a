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

# Multiply-adds in the mesh tower below which sparing them is not worth compiling the tower twice.
_WORTH_SKIPPING = 2**32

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
        features, sizes = self.features(inputs, train), self.config.sizes
        return split_maps(self.people(features), sizes), split_maps(self.meshes(features), sizes)

    def at_cells(
        self, inputs: Float[Array, "batch height width 3"], cells: Int[Array, "batch n"], train: bool = False
    ) -> tuple[Float[Array, "batch cells"], Float[Array, "batch n channels"]]:
        """Returns the person logit of every cell, and the mesh vectors of the chosen ones.

        Cells are numbered row by row, one level after another.
        """
        features = self.features(inputs, train)
        return self.people(features)[..., 0], self.meshes(features, cells)

    def features(self, inputs: Array, train: bool = False) -> Float[Array, "batch cells channels"]:
        """Returns what both towers read."""
        features = self.compute.cast(self.vit(inputs)) if self.config.vit.pretrained else self.backbone(inputs, train)
        return join_maps(self.pyramid(features))

    def people(self, features: Array) -> Float[Array, "batch cells 1"]:
        return self.head.people(features)

    def meshes(self, features: Array, cells: Array | None = None, skipped: int = 0) -> Float[Array, "batch _ channels"]:
        """Returns the mesh vectors of the chosen cells, or of all, without the `skipped` finest levels."""
        mesh = self.head.meshes(features, cells, skipped)
        return mesh + jnp.pad(self.mean.value, (0, mesh.shape[-1] - MEAN_CHANNELS))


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
    def people(self, features: Float[Array, "batch cells channels"]) -> Array:
        config = self.config
        person = self._tower("person", features, config.person_channels, config.person_depth, config.sizes)
        # Every cell starts at a probability of 1%, as the focal loss needs.
        person_output = Conv(1, 3, 0.01, -math.log(99), name="person_output")
        return person_output(widened(person), functools.partial(convolve_maps, sizes=config.sizes))

    @nn.compact
    def meshes(self, features: Float[Array, "batch cells channels"], cells: Array | None, skipped: int) -> Array:
        config = self.config
        coordinates = jnp.broadcast_to(_coordinates(config.grids), (*features.shape[:2], 2))
        mesh = jnp.concatenate([features, coordinates], axis=-1, dtype=features.dtype)
        mesh = mesh[:, _count_cells(config.grids[:skipped]) :]
        mesh = self._tower("mesh", mesh, config.mesh_channels, config.mesh_depth, config.sizes[skipped:])
        if cells is not None:
            mesh = jnp.take_along_axis(mesh, cells[..., None], axis=1, mode="clip")
        mesh_output = Conv(config.output_channels, 1, 0.001, name="mesh_output")
        return mesh_output(widened(mesh)[:, None])[:, 0]

    @nn.nowrap
    def _tower(self, name: str, x: Array, channels: int, depth: int, sizes: Sizes) -> Array:
        for index in range(depth):
            x = self.compute.run(ConvGroupNorm(channels, name=f"{name}{index}"), x, sizes)
        return x


def _count_cells(grids: tuple[int, ...]) -> int:
    return sum(grid**2 for grid in grids)


def _coordinates(grids: tuple[int, ...]) -> Float[np.ndarray, "cells 2"]:
    """Each cell's x and y, from -1 to 1 inclusive."""
    axes = [np.linspace(-1, 1, grid, dtype=np.float32) for grid in grids]
    return np.concatenate([np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2) for axis in axes])


def trainable(config: NetworkConfig, params: Any) -> Any:
    """Returns a tree like `params` that is False at the backbone's frozen layers and True elsewhere."""
    frozen = {("backbone", module) for module in config.backbone.frozen_modules}
    return jax.tree.map_with_path(lambda path, _: (path[0].key, path[1].key) not in frozen, params)


def prepare(config: NetworkConfig, variables: Any, precision: Precision = "float32") -> Any:
    """Does once, on the host, the work that depends on the weights alone. The result is for `infer`."""
    del config  # Each layer's variables say all that is needed.
    params = {name: part for name, part in variables["params"].items() if name != DISCRIMINATOR}
    return prepare_layers({**variables, "params": params}, precision)


def infer(
    config: NetworkConfig, prepared: Any, inputs: Float[Array, "batch height width 3"], precision: Precision = "float32"
) -> tuple[Maps, Maps]:
    """Returns the maps of `Network`, faster. Jit it with `config` and `precision` static, but not `prepared`."""
    return Network(config, Compute(precision)).apply(prepared, inputs)  # type: ignore[return-value]


def infer_where_likely(
    config: NetworkConfig, prepared: Any, inputs: Array, precision: Precision, min_probability: float
) -> tuple[Maps, Maps]:
    """Returns the maps of `infer`, but mesh vectors may be stand-ins at cells of no more than `min_probability`.

    The finest levels hold most of the cells, and only small people. Without any, the mesh tower leaves them out.
    """
    counts = [_count_cells(config.grids[:level]) for level in range(len(config.grids) + 1)]
    skipped = next(level for level, count in enumerate(counts) if 3 * count >= 2 * counts[-1])
    fine = counts[skipped]
    if skipped == len(config.grids) or 9 * fine * config.mesh_depth * config.mesh_channels**2 < _WORTH_SKIPPING:
        return infer(config, prepared, inputs, precision)
    apply: Any = functools.partial(Network(config, Compute(precision)).apply, prepared)

    def coarse_meshes(features: Array) -> Array:
        mesh = apply(features, skipped=skipped, method="meshes")
        return jnp.concatenate([jnp.repeat(mesh[:, :1], fine, axis=1), mesh], axis=1)

    features = apply(inputs, method="features")
    person = apply(features, method="people")
    # The margin covers the rounding of an average with the mirror image.
    anyone_small = (jax.nn.sigmoid(person[:, :fine]) > 0.99 * min_probability).any()
    mesh = jax.lax.cond(anyone_small, functools.partial(apply, method="meshes"), coarse_meshes, features)
    return split_maps(person, config.sizes), split_maps(mesh, config.sizes)
