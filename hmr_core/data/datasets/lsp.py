"""Leeds Sports Pose: one labelled person in each photo."""

from pathlib import Path

import numpy as np

from hmr_core.data.datasets.photos import MATLAB_ORIGIN, keypoint_table
from hmr_core.data.datasets.reader import NoOptions, Reader
from hmr_core.data.datasets.table import Table
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import SUPERSET, Skeleton

LSP = Skeleton("lsp", SUPERSET.joints[:14])
_TRAINING = 1000


def read_joints(path: Path, leading: tuple[int, int], other: str) -> np.ndarray:
    """Returns (photos, 14, 3). The two datasets differ in their axes and in what the flag means, so shapes must fit."""
    import scipy.io  # slow to import

    with pickles.reading(path, "a MATLAB file of joints"):
        try:
            joints = np.atleast_3d(scipy.io.loadmat(path)["joints"]).astype(float)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from None
        if joints.shape[:2] != leading:
            raise InputError(f"joints has shape {joints.shape}, not {(*leading, 'photos')}. Is this {other}'s file?")
    return joints.transpose((2, 0, 1) if leading[0] == len(LSP) else (2, 1, 0))


def _files(root: Path, split: str, options: NoOptions) -> list[Path]:
    return [root / "joints.mat", root / "images"]


def _read(root: Path, split: str, options: NoOptions) -> Table:
    joints = read_joints(root / "joints.mat", (3, len(LSP)), "lspet")
    rows = np.arange(len(joints))[slice(_TRAINING) if split == "train" else slice(_TRAINING, None)]
    names = [f"images/im{row + 1:04d}.jpg" for row in rows]
    points, hidden = joints[rows, :, :2], joints[rows, :, 2] != 0
    points = np.where((hidden & (points <= 0).all(-1))[..., None], np.nan, points - MATLAB_ORIGIN)
    return keypoint_table(root, names, points, ~hidden, LSP, labels="the dataset's 14 joints, hidden ones too")


READER = Reader(
    ("train", "test"),
    NoOptions,
    _files,
    _read,
    where="Sam Johnson's Leeds Sports Pose page, preferably the original-size lsp_dataset_original.zip",
)
