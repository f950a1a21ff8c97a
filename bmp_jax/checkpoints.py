"""BMP's weights in any stored form, and a new run's start from them."""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from flax import traverse_util

from bmp_jax.authors import import_checkpoint
from bmp_jax.config import BmpConfig, ModelConfig
from bmp_jax.meshes import CAMERA, SHAPE
from hmr_core.scene import same_shape_space
from hmr_core.settings import from_dict
from hmr_core.training.task import Variables
from hmr_core.training.transfer import transfer
from hmr_core.weights import Provenance, Weights, is_torch_file, load_weights
from smpl_jax import Fingerprint

_OUTPUT, _MEAN = ("params", "head", "mesh_output"), ("constants", "mean")

_log = logging.getLogger(__name__)


def read_weights(path: Path) -> tuple[BmpConfig, Weights, np.ndarray | None]:
    """Reads a run folder, a weights file, or a checkpoint in the authors' layout with its extra regressor."""
    if not is_torch_file(path):
        stored = load_weights(path, "bmp")
        return from_dict(BmpConfig, stored.provenance.config, f"config in {path}"), stored, None
    network, variables, regressor = import_checkpoint(path)
    config = BmpConfig(model=ModelConfig(network))
    return config, Weights(variables, Provenance(dataclasses.asdict(config), None, seen={}), step=None), regressor


def start_from(config: BmpConfig, fingerprint: Fingerprint, variables: Variables, path: Path) -> Variables:
    """Fills a new run's variables from earlier weights, and says what stays untrained."""
    theirs, stored, _ = read_weights(path)
    if stored.step is not None and stored.step < theirs.train.steps:
        _log.warning("%s is at step %d of its %d.", path, stored.step, theirs.train.steps)
    own, given = traverse_util.flatten_dict(variables), traverse_util.flatten_dict(stored.variables)
    # Channels of the same width can still mean something else.
    taken = np.arange(config.model.network.output_channels) < theirs.model.network.output_channels
    lost = [] if taken.all() else ["the depth channel"]
    if theirs.model.camera != config.model.camera:
        taken[CAMERA], lost = False, [*lost, "the camera channels"]
    if not same_shape_space(stored.provenance.fingerprint, "neutral", fingerprint):
        taken[SHAPE], lost = False, [*lost, "the shape channels"]
    keys = [(*_OUTPUT, "kernel"), (*_OUTPUT, "bias"), _MEAN]
    if given[keys[0]].shape[:-1] == own[keys[0]].shape[:-1]:
        for key in keys:
            merged, channels = np.array(own[key]), np.flatnonzero(taken[: own[key].shape[-1]])
            merged[..., channels] = given[key][..., channels]
            if theirs.model.camera == config.model.camera == "absolute":  # s is a share of the canvas's long side
                merged[..., CAMERA.start] *= max(theirs.model.canvas) / max(config.model.canvas)
            given[key] = merged
    else:
        given[_MEAN], lost = own[_MEAN], []
    variables, kept = transfer(variables, traverse_util.unflatten_dict(given))
    if kept or lost:
        _log.warning("Not in %s, or of another shape or meaning there: %s.", path, ", ".join([*kept, *lost]))
    return variables
