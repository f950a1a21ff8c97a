"""Training poses from a user's folder of motion capture."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from hmr_core.priors.mocap import PoseSet, cleaned, read_collection, tilt
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.motion import read_amass
from smpl_jax.motion.bvh import read_bvh, retarget

_FPS = 10  # Frames closer in time than this add memory but little variety.
# AMASS keeps each subject's shape beside the motions, and macOS its own notes beside every file.
_NOT_MOTION = re.compile(r"shape|.*_stagei|\..*")
_Y_UP_FROM_Z_UP = Rotation.from_euler("x", -90, degrees=True)


def read_poses(folder: Path) -> PoseSet:
    """Reads a folder's poses, with their mirror images.

    A folder with an `index.csv` is a collection (see `read_collection`), and gives its training subjects only. Any
    other gives all the .bvh and AMASS .npz files below it, and the folder that holds a file names its subject.
    """
    if (folder / "index.csv").is_file():
        return read_collection(folder, "train")
    readers = {".bvh": _from_bvh, ".npz": _from_amass}
    found = (path for path in folder.rglob("*") if path.suffix.lower() in readers)
    files = sorted(path for path in found if not _NOT_MOTION.fullmatch(path.stem))
    if not files:
        raise MissingFileError(f"{folder} holds no .bvh or AMASS .npz files. Name a folder with --config.data=FOLDER.")
    rotvecs = np.concatenate([readers[path.suffix.lower()](path) for path in files])
    subjects = tuple(sorted({path.parent.name for path in files}))
    return PoseSet(rotvecs, np.full(len(rotvecs), 1 / len(rotvecs)), subjects).with_mirrors()


def _from_bvh(path: Path) -> np.ndarray:
    clip = read_bvh(path)
    return cleaned(retarget(clip)[:: _stride(clip.fps)])


def _from_amass(path: Path) -> np.ndarray:
    motion = read_amass(path)
    if not (len(motion) and np.isfinite(motion.rotvecs).all()):
        raise InputError(f"{path} has no frames, or poses that are not finite. Take it out of the folder.")
    rotvecs = np.pad(np.asarray(motion.rotvecs)[:: _stride(motion.fps), :22], [(0, 0), (0, 2), (0, 0)])
    rotvecs[:, 0] = tilt(_Y_UP_FROM_Z_UP * Rotation.from_rotvec(rotvecs[:, 0]))
    return rotvecs.astype(np.float32)


def _stride(fps: float) -> int:
    return max(1, round(fps / _FPS))
