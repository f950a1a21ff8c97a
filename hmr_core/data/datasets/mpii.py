"""MPII Human Pose, from the official MATLAB file or the HDF5 one of the stacked hourglass's code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.datasets.photos import MATLAB_ORIGIN, first_present, keypoint_table
from hmr_core.data.datasets.reader import NoOptions, Reader
from hmr_core.data.datasets.table import Table
from smpl_jax import pickles
from smpl_jax.skeletons import SUPERSET, Skeleton

MPII = Skeleton("mpii", (*SUPERSET.joints[:6], "pelvis", "thorax", "neck", "head_top", *SUPERSET.joints[6:12]))
_OFFICIAL = "mpii_human_pose_v1_u12_1.mat"
_NOT_IN_THE_ARCHIVE = ("002878268.jpg", "013401523.jpg", "040348287.jpg")

_Labels = tuple[list[str], np.ndarray, np.ndarray]
"""Each person's image, keypoints and their visibility."""


def _files(root: Path, split: str, options: NoOptions) -> list[Path]:
    official = [root / folder / _OFFICIAL for folder in ("mpii_human_pose_v1_u12_2", "", "annotations")]
    return [first_present(*official, root / "annot" / "train.h5"), root / "images"]


def _read(root: Path, split: str, options: NoOptions) -> Table:
    path = _files(root, split, options)[0]
    with pickles.reading(path, "a file of MPII's labels"):
        names, points, visible = _read_official(path) if path.suffix == ".mat" else _read_hourglass(path)
    points[np.isin(names, _NOT_IN_THE_ARCHIVE)] = np.nan
    return keypoint_table(
        root,
        [f"images/{name}" for name in names],
        points - MATLAB_ORIGIN,
        visible,
        MPII,
        labels=f"the 16 joints of {path.name}, hidden ones too",
        excluded=f"{', '.join(_NOT_IN_THE_ARCHIVE)}, which the images' archive lacks",
    )


def _read_official(path: Path) -> _Labels:
    import scipy.io  # slow to import

    try:
        release = scipy.io.loadmat(path, squeeze_me=True, struct_as_record=False)["RELEASE"]
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from None
    photos = zip(np.atleast_1d(release.annolist), np.atleast_1d(release.img_train), strict=True)
    people = [(photo, person) for photo, trains in photos if trains for person in _members(photo, "annorect")]
    points, visible = np.full((len(people), len(MPII), 2), np.nan), np.ones((len(people), len(MPII)), bool)
    for row, (_, person) in enumerate(people):
        for point in (point for group in _members(person, "annopoints") for point in _members(group, "point")):
            points[row, int(point.id)] = point.x, point.y
            # The flag is a number or a digit, and is empty for the head's two joints.
            visible[row, int(point.id)] = all(map(int, _members(point, "is_visible")))
    return [str(photo.image.name) for photo, _ in people], points, visible


def _members(struct: Any, field: str) -> Iterator[Any]:
    """MATLAB's field may be absent, empty, one value or several."""
    return iter(np.atleast_1d(getattr(struct, field, [])))


def _read_hourglass(path: Path) -> _Labels:
    import h5py  # slow to import

    with h5py.File(path) as file:
        names, points = [name.decode() for name in file["imgname"][:]], np.array(file["part"], float)
        visible = np.array(file["visible"]) != 0 if "visible" in file else np.ones(points.shape[:2], bool)
    if points.shape != (len(names), len(MPII), 2):
        raise ValueError(f"part has shape {points.shape}")
    points[(points <= 0).all(-1)] = np.nan
    return names, points, visible


READER = Reader(
    ("train",), NoOptions, _files, _read, where="http://human-pose.mpi-inf.mpg.de: the images and the annotations"
)
