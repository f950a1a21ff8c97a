"""A predictor from whichever form its weights are stored in."""

import dataclasses
import os
from pathlib import Path

import numpy as np

import smpl_jax
from bmp_jax.authors import import_checkpoint
from bmp_jax.config import BmpConfig, ModelConfig
from bmp_jax.predictor import Bmp
from hmr_core.bodies import NUM_BETAS, body_for_weights, require_same_body
from hmr_core.settings import from_dict
from hmr_core.weights import Provenance, Weights, load_weights
from smpl_jax import BodyModel, InputError, MissingFileError
from smpl_jax.skeletons import SMPL

STARTER = "starter"
_TORCH_SUFFIXES = (".pth", ".pt")

BodySource = BodyModel | str | os.PathLike[str] | None


def load(weights: str | os.PathLike[str] = STARTER, body: BodySource = None, *, threshold: float | None = None) -> Bmp:
    """Loads a trained network.

    Args:
        weights: A run folder, a weights file, or a `.pth` checkpoint in the authors' layout.
        body: The body that the weights were trained with, or its file. By default, the one that their config names.
            The authors' checkpoints need the user's SMPL file for everything but `maps`.
        threshold: The lowest score to return, from 0 to 1, in place of the config's thresholds.
    """
    if weights == STARTER:
        raise MissingFileError(
            "No starter weights ship yet. Name a run folder or weights file (predict.py: --weights W), or make one "
            "with: python train.py --config configs/bmp.py:demo --workdir runs/demo"
        )
    path, regressor = Path(weights), None
    if path.suffix.lower() in _TORCH_SUFFIXES and not path.is_dir():
        network, variables, regressor = import_checkpoint(path)
        config = BmpConfig(model=ModelConfig(network))
        stored = Weights(variables, Provenance(dataclasses.asdict(config), fingerprint=None, seen={}), step=None)
    else:
        stored = load_weights(path, "bmp")
        config = from_dict(BmpConfig, stored.provenance.config, f"config in {path}")
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is a score from 0 to 1; got {threshold}.")
        decode = dataclasses.replace(config.decode, min_probability=0.0, min_confidence=0.0, min_score=threshold)
        config = dataclasses.replace(config, decode=decode)

    def matching_body() -> BodyModel:
        if stored.provenance.fingerprint is None:
            found = _smpl_for_import(path, body, regressor)
        else:
            found = body if isinstance(body, BodyModel) else body_for_weights(config.body, body)
            require_same_body(found, stored.provenance, f"the network in {path}")
        if len(found.parents) != len(SMPL) or found.num_betas < NUM_BETAS:
            raise InputError(f"body must have SMPL's {len(SMPL)} joints and be loaded with num_betas={NUM_BETAS}.")
        return found

    bmp = Bmp(config, stored, matching_body, name=os.fspath(weights))
    if body is not None:
        _ = bmp.body  # a mismatch is refused now, not at the first image
    return bmp


def _smpl_for_import(path: Path, body: BodySource, extra_regressor: np.ndarray | None) -> BodyModel:
    needs_smpl = f"{path} was trained with SMPL. Name your SMPL file with --body FILE, or body= in Python."
    if body is None:
        raise InputError(needs_smpl)
    found = body if isinstance(body, BodyModel) else smpl_jax.load(os.fspath(body))
    if found.fingerprint.is_open:
        raise InputError(f"Body mismatch: the open body will not do, as {needs_smpl}")
    if isinstance(body, BodyModel) or extra_regressor is None:
        return found
    return smpl_jax.load(os.fspath(body), extra_regressor=extra_regressor)
