"""A predictor from whichever form its weights are stored in."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hmr_core.bodies import BodySource, body_for_weights, require_smpl_skeleton, smpl_for_import
from hmr_core.nn.compute import Precision
from hmr_core.scene import Predictor
from hmr_core.settings import from_dict
from hmr_core.subjects import merge_seen
from hmr_core.training.transfer import transfer
from hmr_core.weights import STARTER, Weights, locate
from lmt_jax.checkpoints import read_weights
from lmt_jax.config import FitConfig, LmtConfig
from lmt_jax.network import Network
from lmt_jax.predictor import Lmt
from smpl_jax import BodyModel, InputError


def load(
    weights: str | os.PathLike[str] = STARTER,
    body: BodySource = None,
    single_view: Predictor | None = None,
    *,
    threshold: float | None = None,
    pelvis: str | os.PathLike[str] | None = None,
    fit: Mapping[str, Any] | None = None,
    precision: Precision = "float32",
) -> Lmt:
    """Loads trained networks.

    Args:
        weights: "starter", a run folder, a weights file, or one of Learnable Triangulation's `.pth` checkpoints.
        body: A body with the mesh that the weights were trained on, or its file. By default, the one that their config
            names. Learnable Triangulation's checkpoints need the user's SMPL file.
        single_view: A single-view method, such as BMP, that finds people and gives the meshes for their visibility.
        threshold: The lowest score, from 0 to 1, at which LMT's own search believes in a person.
        pelvis: Weights to take the pelvis network from. Learnable Triangulation's volumetric checkpoint has none.
        fit: Changes to the fields of the weights' `FitConfig`, such as `{"solver": "adam"}`.
        precision: Of the networks' activations. Weights, geometry and the fit stay float32 with "bfloat16".
    """
    if single_view is not None and not hasattr(single_view, "predict"):
        raise InputError(
            f"single_view must be a predictor, such as bmp_jax.load(...) returns; got {single_view!r:.60}."
        )
    path = locate(weights, "lmt")
    config, stored = read_weights(path)
    if config.model.network.visibility and not (single_view or config.single_view.withheld):
        raise InputError(
            f"{path} never trained without visibility, so it cannot make its own first pass. Give a single-view "
            f"method like its own ({config.single_view.source}): --single-view W, or single_view= in Python."
        )
    if pelvis is not None:
        stored = _with_pelvis(config, stored, Path(pelvis))
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is a score from 0 to 1; got {threshold}.")
        config = dataclasses.replace(config, find=dataclasses.replace(config.find, min_score=threshold))
    if fit:
        config = dataclasses.replace(
            config, fit=from_dict(FitConfig, dataclasses.asdict(config.fit) | dict(fit), "fit")
        )

    if stored.provenance.fingerprint is None:
        found, stored = smpl_for_import(path, body), _with_equal_confidences(config, stored)
    else:
        found = body if isinstance(body, BodyModel) else body_for_weights(config.body, body)
        found.fingerprint.require(stored.provenance.fingerprint, ("topology",), f"the network in {path}")
    require_smpl_skeleton(found)
    return Lmt(config, stored, found, single_view, os.fspath(weights), precision)


def _with_pelvis(config: LmtConfig, stored: Weights, path: Path) -> Weights:
    theirs, given = read_weights(path)
    fields = ("backbone", "confidence_widths", "confidence_hidden", "heatmap_gain", "geometry")
    mine, other = config.model.network, theirs.model.network
    same = all(getattr(mine, field) == getattr(other, field) for field in fields)
    if not same or mine.shared_backbone or "pelvis" not in given.variables["params"]:
        raise InputError(f"{path} has no pelvis network that goes with these weights. Name one of the same shape.")
    variables = {name: part | {"pelvis": given.variables[name]["pelvis"]} for name, part in stored.variables.items()}
    seen = merge_seen(stored.provenance.seen, given.provenance.seen)
    return Weights(variables, dataclasses.replace(stored.provenance, seen=seen), stored.step)


def _with_equal_confidences(config: LmtConfig, stored: Weights) -> Weights:
    """Gives a pelvis network that has no confidence head one of zeros, which trusts all views alike."""
    if "confidences" in stored.variables["params"].get("pelvis", ["confidences"]):
        return stored
    crops = np.zeros((1, 1, config.model.crop, config.model.crop, 3), np.uint8)
    shapes = jax.eval_shape(Network(config.model.network).init, jax.random.key(0), crops)
    zeros = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
    return dataclasses.replace(stored, variables=transfer(zeros, stored.variables)[0])
