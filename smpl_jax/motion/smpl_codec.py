"""Meshcapade's .smpl files."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smpl_jax import families, pickles
from smpl_jax.errors import InputError
from smpl_jax.motion.clip import BODY_FAMILIES, GENDERS, Motion

CODEC_VERSION = 2
_HANDS = {"leftHandPose": 15, "rightHandPose": 15}
_POSE_KEYS = {
    families.SMPL: {"bodyPose": 24},
    families.SMPLH: {"bodyPose": 22, **_HANDS},
    families.SMPLX: {"bodyPose": 22, "headPose": 3, **_HANDS},
}


def read_smpl(path: str | Path) -> Motion:
    """Reads an SMPL, SMPL-H or SMPL-X motion. A file that holds only a shape gives one frame at rest."""
    with pickles.reading_arrays(path, "a .smpl file") as arrays:
        if int(arrays.get("codecVersion", 1)) > CODEC_VERSION:
            raise InputError(f"its codecVersion is newer than {CODEC_VERSION}. Export it in that version.")
        if int(arrays.get("smplVersion", -1)) not in range(len(BODY_FAMILIES)):
            raise InputError("its smplVersion is missing, or is not SMPL, SMPL-H or SMPL-X. Export it as one of those.")
        if int(arrays.get("gender", 0)) not in range(len(GENDERS)):
            raise InputError("its gender is not 0 (neutral), 1 (male) or 2 (female). Export it again.")
        if np.any(arrays.get("vertexOffsets", 0)):
            warnings.warn(f"{path}: its vertexOffsets are ignored.", stacklevel=2)
        frames = int(arrays.get("frameCount", 1))
        pose_keys = _POSE_KEYS[BODY_FAMILIES[int(arrays["smplVersion"])]]
        return Motion(
            rotvecs=np.hstack([_per_frame(arrays, key, (frames, joints, 3)) for key, joints in pose_keys.items()]),
            transl=_per_frame(arrays, "bodyTranslation", (frames, 3)),
            fps=float(arrays["frameRate"] if frames > 1 else arrays.get("frameRate", 1)),
            betas=arrays.get("shapeParameters"),
            gender=GENDERS[int(arrays.get("gender", 0))],
            expression=arrays.get("expressionParameters"),
        )


def write_smpl(path: str | Path, motion: Motion) -> None:
    """Writes the motion in float32, with no key that the reference reader would refuse."""
    pose_keys = _POSE_KEYS[motion.family]
    poses = np.split(motion.rotvecs, np.cumsum(list(pose_keys.values()))[:-1], axis=1)
    floats = {
        **dict(zip(pose_keys, poses, strict=True)),
        "bodyTranslation": motion.transl,
        "frameRate": motion.fps,
        "shapeParameters": motion.betas,
        "expressionParameters": motion.expression,
    }
    arrays: dict[str, Any] = {key: np.asarray(value, np.float32) for key, value in floats.items() if value is not None}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as stream:
        np.savez_compressed(
            stream,
            codecVersion=np.int32(CODEC_VERSION),
            smplVersion=np.int32(BODY_FAMILIES.index(motion.family)),
            gender=np.int32(GENDERS.index(motion.gender)),
            frameCount=np.int32(len(motion)),
            **arrays,
        )


def _per_frame(arrays: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    array = arrays[key] if key in arrays else np.zeros(shape, np.float32)
    if array.shape != shape:
        raise InputError(f"its {key} has shape {array.shape} instead of {shape}. Export it again.")
    return array
