"""AMASS's .npz files. Their world has z up."""

from pathlib import Path
from typing import Any

import numpy as np

from smpl_jax import families, pickles
from smpl_jax.errors import InputError
from smpl_jax.motion.clip import Motion, shared_betas

FORMAT_VERSION = 1
# The SMPL-H release spells it the first way and the SMPL-X release the second.
_RATE_KEYS = ("mocap_framerate", "mocap_frame_rate")
_SMPLX_PARTS = {"root_orient": 1, "pose_body": 21, "pose_jaw": 1, "pose_eye": 2, "pose_hand": 30}


def read_amass(path: str | Path) -> Motion:
    """Reads a motion of either release. Soft-tissue coefficients and markers are not read."""
    with pickles.reading_arrays(path, "an AMASS motion") as arrays:
        rates = [arrays[key] for key in _RATE_KEYS if key in arrays]
        if not (rates and {"poses", "trans"} <= arrays.keys()):
            raise InputError("it lacks 'poses', 'trans' or 'mocap_framerate'. Give a motion, not a subject's shape.")
        poses = np.asarray(arrays["poses"], float)
        return Motion(
            rotvecs=poses if poses.ndim == 3 else poses.reshape(len(poses), poses.shape[-1] // 3, 3),
            transl=np.asarray(arrays["trans"], float),
            fps=float(np.squeeze(rates[0])),
            betas=shared_betas(arrays.get("betas")),
            gender=_gender(arrays.get("gender", "neutral")),
            expression=arrays.get("expression"),
        )


def write_amass(path: str | Path, motion: Motion) -> None:
    """Writes the keys of the release for the motion's family. An SMPL motion keeps its 72 pose values."""
    poses = np.asarray(motion.rotvecs, float).reshape(len(motion), 3 * len(motion.family.skeleton))
    arrays: dict[str, Any] = dict.fromkeys(_RATE_KEYS, float(motion.fps))
    if motion.family is families.SMPLX:
        ends = 3 * np.cumsum(list(_SMPLX_PARTS.values()))
        arrays |= dict(zip(_SMPLX_PARTS, np.split(poses, ends[:-1], axis=1), strict=True))
    if motion.expression is not None:
        arrays["expression"] = motion.expression
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as stream:
        np.savez_compressed(
            stream,
            poses=poses,
            trans=np.asarray(motion.transl, float),
            betas=np.zeros(16) if motion.betas is None else np.asarray(motion.betas, float),
            gender=motion.gender,
            surface_model_type=motion.family.skeleton.name,
            format_version=FORMAT_VERSION,
            **arrays,
        )


def _gender(stored: Any) -> str:
    """Some files hold bytes, and scripts that pass those through `str` leave the text b'female'."""
    return np.asarray(stored).astype(str).item().removeprefix("b'").removesuffix("'").lower()
