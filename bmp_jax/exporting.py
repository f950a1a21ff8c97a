"""BMP's network as a `jax.export` artefact, and its weights without the licensed mean parameters."""

import dataclasses
import functools

import jax
import numpy as np
from flax import traverse_util

from bmp_jax import network
from bmp_jax.checkpoints import read_weights
from bmp_jax.look import LOOK
from hmr_core.export.networks import export_batched, without_transforms
from hmr_core.nn.dinov2 import with_pretrained
from hmr_core.weights import Weights, locate


def export_networks(weights: str) -> dict[str, jax.export.Exported]:
    """Returns `Bmp.maps` for inputs of the canvas's size. It holds no body."""
    config, stored, _ = read_weights(locate(weights, "bmp"))
    model = config.model
    prepared = without_transforms(network.prepare(model.network, with_pretrained(model.network.vit, stored.variables)))
    maps = functools.partial(network.infer, model.network, prepared)
    return {"maps": export_batched(maps, ((*model.canvas[::-1], 3), np.float32))}


def without_mean(weights: Weights) -> Weights:
    """Adds the mean parameters into the last layers' biases, which gives the same maps."""
    flat = traverse_util.flatten_dict(weights.variables)
    mean = "constants", "mean"
    for bias in flat.keys() & {("params", "head", "mesh_output", "bias"), ("params", LOOK, "output", "bias")}:
        flat[bias] = flat[bias] + np.pad(flat[mean], (0, len(flat[bias]) - network.MEAN_CHANNELS))
    variables = traverse_util.unflatten_dict(flat | {mean: np.zeros_like(flat[mean])})
    return dataclasses.replace(weights, variables=variables)
