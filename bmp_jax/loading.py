"""A predictor from whichever form its weights are stored in."""

import dataclasses
import os

from bmp_jax.checkpoints import read_weights
from bmp_jax.predictor import Bmp
from hmr_core.bodies import BodySource, body_for_weights, require_same_body, require_smpl_skeleton, smpl_for_import
from hmr_core.nn.compute import Precision
from hmr_core.weights import STARTER, locate
from smpl_jax import BodyModel, InputError


def load(
    weights: str | os.PathLike[str] = STARTER,
    body: BodySource = None,
    *,
    threshold: float | None = None,
    flip: bool | None = None,
    precision: Precision = "float32",
) -> Bmp:
    """Loads a trained network.

    Args:
        weights: "starter", a run folder, a weights file, or a `.pth` checkpoint in the authors' layout.
        body: The body that the weights were trained with, or its file. By default, the one that their config names.
            The authors' checkpoints need the user's SMPL file for everything but `maps`.
        threshold: The lowest score to return, from 0 to 1, in place of the config's thresholds.
        flip: Whether to average with the mirror image's maps, in place of the config's `decode.flip`.
        precision: Of the network's activations. Its weights, its maps and the meshes stay float32 with "bfloat16".
    """
    path = locate(weights, "bmp")
    config, stored, regressor = read_weights(path)
    if flip is not None:
        config = dataclasses.replace(config, decode=dataclasses.replace(config.decode, flip=flip))
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is a score from 0 to 1; got {threshold}.")
        decode = dataclasses.replace(config.decode, min_probability=0.0, min_confidence=0.0, min_score=threshold)
        decode = dataclasses.replace(decode, min_score_in_company=1.0, min_proposal=min(decode.min_proposal, threshold))
        config = dataclasses.replace(config, decode=decode)

    def matching_body() -> BodyModel:
        if stored.provenance.fingerprint is None:
            found = smpl_for_import(path, body, regressor)
        else:
            found = body if isinstance(body, BodyModel) else body_for_weights(config.body, body)
            require_same_body(found, stored.provenance, f"the network in {path}")
        require_smpl_skeleton(found)
        return found

    bmp = Bmp(config, stored, matching_body, os.fspath(weights), precision)
    if body is not None:
        _ = bmp.body  # a mismatch is refused now, not at the first image
    return bmp
