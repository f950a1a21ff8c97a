"""BMP's network as a `jax.export` artefact, and its weights without the licensed mean parameters."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from bmp_jax import network
from bmp_jax.checkpoints import read_weights
from hmr_core.export.networks import export_batched, without_transforms
from hmr_core.weights import Weights


def export_networks(weights: str) -> dict[str, jax.export.Exported]:
    """Returns `Bmp.maps` for inputs of the canvas's size. It holds no body."""
    config, stored, _ = read_weights(Path(weights))
    model = config.model
    prepared = without_transforms(network.prepare(model.network, stored.variables))
    maps = functools.partial(network.infer, model.network, prepared)
    return {"maps": export_batched(maps, ((*model.canvas[::-1], 3), np.float32))}


def without_mean(weights: Weights) -> Weights:
    """Adds the mean parameters into the last layer's bias, which gives the same maps."""
    flat = traverse_util.flatten_dict(weights.variables)
    mean, bias = ("constants", "mean"), ("params", "head", "mesh_output", "bias")
    folded = flat[bias] + np.pad(flat[mean], (0, len(flat[bias]) - network.MEAN_CHANNELS))
    variables = traverse_util.unflatten_dict(flat | {bias: folded, mean: np.zeros_like(flat[mean])})
    return dataclasses.replace(weights, variables=variables)
