"""The extended training set of Leeds Sports Pose, in its first edition or the high-resolution one."""

from pathlib import Path

import numpy as np

from hmr_core.data.datasets.lsp import LSP, read_joints
from hmr_core.data.datasets.photos import MATLAB_ORIGIN, keypoint_table
from hmr_core.data.datasets.reader import NoOptions, Reader
from hmr_core.data.datasets.table import Table
from smpl_jax.errors import MissingFileError


def _folder(root: Path) -> Path:
    return root / "images" if (root / "images").is_dir() else root


def _files(root: Path, split: str, options: NoOptions) -> list[Path]:
    return [root / "joints.mat", _folder(root)] if root.is_dir() else [root / "joints.mat"]


def _read(root: Path, split: str, options: NoOptions) -> Table:
    joints, folder = read_joints(root / "joints.mat", (len(LSP), 3), "lsp"), _folder(root)
    large = sorted(folder.glob("im*.png"))
    paths = large or sorted(folder.glob("im*.jpg"))
    if len(paths) != len(joints):  # labels go with images by position alone
        raise MissingFileError(
            f"{root / 'joints.mat'} labels {len(joints)} images, but {folder} holds {len(paths)}. "
            "Unpack the images and the labels of one edition."
        )
    points, visible = joints[..., :2], joints[..., 2] == 1
    # Only the high-resolution edition places hidden joints.
    labelled = visible | ((points > 0).all(-1) & bool(large))
    points = np.where(labelled[..., None], points - MATLAB_ORIGIN, np.nan)
    names = [path.relative_to(root).as_posix() for path in paths]
    edition = "high-resolution" if large else "first"
    return keypoint_table(root, names, points, visible, LSP, labels=f"the 14 joints of the {edition} edition")


READER = Reader(
    ("train",),
    NoOptions,
    _files,
    _read,
    where="https://datasets.d2.mpi-inf.mpg.de/hr-lspet/hr-lspet.zip, or lspet_dataset.zip from Leeds",
)
