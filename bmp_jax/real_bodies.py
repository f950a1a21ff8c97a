"""The poses and shapes that the discriminator learns to call real."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from hmr_core.data.poses import PosePrior
from hmr_core.io.images import find_files
from smpl_jax import BodyModel, InputError, pickles
from smpl_jax.skeletons import SMPL

_MAX_POSES = 500_000  # more are thinned evenly; neighbouring frames of motion capture add little
_MOSH_FILE = "mosh_annot.npz"
_H36M = "neutrSMPL_H3.6"  # this part of MoSh's archive holds the test subjects' poses
_MIRROR = np.array([1, -1, -1], np.float32)


class RealBodies:
    """Draws from motion capture, or from the pose prior that ships here.

    Args:
        source: MoSh's `mosh_annot.npz`, a folder of that or of its .pkl files, or a folder of AMASS or BVH files.
            Empty means the prior.
        body: Only MoSh's shapes belong to it, and only if it is SMPL. Otherwise they are standard normal.
    """

    def __init__(self, source: str, body: BodyModel) -> None:
        self._poses: np.ndarray | None = None
        self._shapes: np.ndarray | None = None
        self._num_betas = body.num_betas
        if source:
            poses, shapes = _read(Path(source))
            stride = math.ceil(len(poses) / _MAX_POSES)
            self._poses = poses[::stride].astype(np.float16)
            if shapes is not None and not body.fingerprint.is_open:
                self._shapes = shapes[::stride].astype(np.float16)

    def draw(
        self, rng: np.random.Generator, count: int
    ) -> tuple[Float[np.ndarray, "count 23 3"], Float[np.ndarray, "count betas"]]:
        """Returns rotation vectors without the root, half of them mirrored, and shapes."""
        shapes = rng.standard_normal((count, self._num_betas), np.float32)
        if self._poses is None:
            poses = PosePrior.load("train").draw(rng, count)
        else:
            rows = rng.integers(len(self._poses), size=count)
            poses = self._poses[rows].astype(np.float32)
            shapes = shapes if self._shapes is None else self._shapes[rows].astype(np.float32)
        poses[::2] = poses[::2, SMPL.mirror] * _MIRROR
        return poses[:, 1:], shapes


def _read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    if (path / _MOSH_FILE).is_file():
        path = path / _MOSH_FILE
    if not path.is_dir():
        with pickles.reading_arrays(path, f"MoSh's {_MOSH_FILE}") as arrays:
            return _mosh(arrays, "pose", "shape")
    clips = []
    for file in (file for file in find_files(path) if file.suffix.lower() == ".pkl" and _H36M not in file.parts):
        clip = pickles.read_pickle(file)
        with pickles.reading(file, "one of MoSh's clips"):
            clips.append(_mosh(clip, "new_poses" if "new_poses" in clip else "poses", "betas"))
    if clips:
        poses, shapes = map(np.concatenate, zip(*clips, strict=True))
        return poses, shapes
    from hmr_core.priors.folders import read_poses  # imports SciPy's rotations, which is slow

    return read_poses(path).rotvecs, None


def _mosh(arrays: Mapping[str, Any], pose_key: str, shape_key: str) -> tuple[np.ndarray, np.ndarray]:
    if pose_key not in arrays or shape_key not in arrays:
        raise InputError(f"it lacks {pose_key!r} or {shape_key!r}. Give MoSh's data, or a folder of AMASS's files.")
    poses, shapes = (np.asarray(arrays[key], np.float16) for key in (pose_key, shape_key))
    if poses.shape[1:] not in ((72,), (24, 3)) or not len(poses) or shapes.shape[-1] < 10:
        raise InputError(
            f"{pose_key} is {poses.shape} and {shape_key} {shapes.shape}. Give SMPL's (N, 72) and (N, 10)."
        )
    if not (np.isfinite(poses).all() and np.isfinite(shapes).all()):
        raise InputError("some of its values are not finite. Take those frames out.")
    return poses.reshape(-1, 24, 3), np.broadcast_to(shapes[..., :10], (len(poses), 10))
