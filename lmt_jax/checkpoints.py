"""LMT's weights in any stored form, and a new run's start from them."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from hmr_core.nn.landmarks import LANDMARKS
from hmr_core.settings import from_dict
from hmr_core.training.task import Variables
from hmr_core.training.transfer import transfer
from hmr_core.weights import Provenance, Weights, is_torch_file, load_weights, locate
from lmt_jax.authors import import_checkpoint
from lmt_jax.config import FindConfig, LmtConfig, LossWeights, ModelConfig
from smpl_jax import Fingerprint
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M, SUPERSET

SUB_VERTICES = "sub_vertices"
"""The entry of the "constants" whose "indices" say which vertices the network predicts."""

_LT_SEEN = {"coco": [], "mpii": [], "h36m": ["S1", "S5", "S6", "S7", "S8"]}

_log = logging.getLogger(__name__)


def read_weights(path: Path) -> tuple[LmtConfig, Weights]:
    """Reads a run folder, a weights file, or one of Learnable Triangulation's checkpoints."""
    if not is_torch_file(path):
        stored = load_weights(path, "lmt")
        return from_dict(LmtConfig, stored.provenance.config, f"config in {path}"), stored
    network, variables = import_checkpoint(path)
    config = LmtConfig(
        model=ModelConfig(network, framing="box", predicts="joints"),
        loss=LossWeights() if network.volumetric else LossWeights(points=0.0, triangulation=1.0),
        find=FindConfig(boxes="dataset", pelvis="algebraic"),
    )
    return config, Weights(variables, Provenance(dataclasses.asdict(config), None, _LT_SEEN), step=None)


def start_from(config: LmtConfig, fingerprint: Fingerprint, variables: Variables, paths: Sequence[str]) -> Variables:
    """Fills a new run's variables from earlier weights, and says what stays untrained."""
    given: dict[tuple[str, ...], Any] = {}
    for path in paths:
        theirs, stored = read_weights(locate(path, "lmt"))
        flat = traverse_util.flatten_dict(stored.variables)
        if not given:
            given = {(key[0], *key[2:]): value for key, value in flat.items() if key[1:3] == ("pelvis", "backbone")}
        if not _same_points(config, fingerprint, theirs, stored.provenance.fingerprint):
            flat = _without_points(flat, theirs)
        given |= _widened(flat, variables)
    variables, kept = transfer(variables, traverse_util.unflatten_dict(given))
    kept = [layer for layer in kept if layer != SUB_VERTICES]

    if not config.loss.trains_pelvis and (missing := [layer for layer in kept if layer.startswith("pelvis")]):
        raise InputError(
            f"This run does not train the pelvis network, and start_from does not give it {', '.join(missing[:3])}. "
            "Add a run that trained one of the same shape, or Learnable Triangulation's algebraic checkpoint."
        )
    if paths and kept:
        _log.warning("Not in start_from, or of another shape there: %s.", ", ".join(kept))
    return variables


def with_landmarks(variables: Variables, name: str) -> Variables:
    """Gives each ViT backbone the trained layers of BMP's second look, and the pelvis network its heatmaps."""
    look = load_weights(locate(name, "bmp"), "bmp").variables["params"].get("look", {})
    holders = [holder for holder in (variables["params"], variables["params"]["pelvis"]) if "backbone" in holder]
    for backbone in (holder["backbone"] for holder in holders):
        theirs, own = (jax.tree.map(np.shape, layers.get(LANDMARKS)) for layers in (look, backbone))
        if not own or theirs != own:
            raise InputError(
                f"landmarks_from={name!r} has no second look of the shape of model.network.backbone.vit. "
                "Match its rank, width and depth to that run's model.look."
            )
        backbone[LANDMARKS] = jax.tree.map(np.copy, look[LANDMARKS])
    heatmaps = variables["params"]["pelvis"]["heatmaps"]
    heatmaps["kernel"] = np.eye(heatmaps["kernel"].shape[2], dtype=np.float32)[None, None][..., H36M.slots_in(SUPERSET)]
    return variables


def _same_points(config: LmtConfig, fingerprint: Fingerprint, theirs: LmtConfig, other: Fingerprint | None) -> bool:
    mine, their = config.model, theirs.model
    same_mesh = mine.predicts == "joints" or (other is not None and other.topology == fingerprint.topology)
    return same_mesh and (mine.predicts, mine.network.points) == (their.predicts, their.network.points)


def _without_points(flat: dict[tuple[str, ...], Any], theirs: LmtConfig) -> dict[tuple[str, ...], Any]:
    """Drops what belongs to particular points: their indices, their outputs and their visibility's weights."""
    flat = {key: value for key, value in flat.items() if key[1] != SUB_VERTICES and key[1:3] != ("v2v", "output")}
    if (key := ("params", "fusion", "kernel")) in flat and theirs.model.network.visibility:
        flat[key] = flat[key][:, :, : -theirs.model.network.points]
    return flat


def _widened(flat: dict[tuple[str, ...], Any], variables: Variables) -> dict[tuple[str, ...], Any]:
    """Gives a fusion layer that took no visibility zero weights for it, so that it first computes what it did."""
    key, own = ("params", "fusion", "kernel"), variables["params"]
    if key not in flat or "fusion" not in own:
        return flat
    missing = own["fusion"]["kernel"].shape[2] - flat[key].shape[2]
    if missing != own["v2v"]["output"]["bias"].size:
        return flat
    return flat | {key: np.pad(flat[key], ((0, 0), (0, 0), (0, missing), (0, 0)))}
