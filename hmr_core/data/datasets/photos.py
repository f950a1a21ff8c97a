"""What the readers of single photos share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.datasets.table import PersonRows, SceneRows, SightingRows, Table, ViewRows, keypoint_boxes
from hmr_core.io.images import read_size
from hmr_core.prefetch import prefetch
from smpl_jax.errors import MissingFileError
from smpl_jax.skeletons import Skeleton

MATLAB_ORIGIN = 1.0
"""The coordinate of the first pixel's centre in labels that were made with MATLAB."""

_READING_THREADS = 8  # headers are read at the pace of the disk or the network, not of the cores


def first_present(*paths: Path) -> Path:
    """Returns whichever of a file's usual places holds it, or else the first."""
    return next(filter(Path.exists, paths), paths[0])


def image_sizes(root: Path, names: Sequence[str], stated: np.ndarray | None = None) -> np.ndarray:
    """Returns widths and heights from the images' headers. Absent images take their `stated` size, if there is one."""
    paths = [root / name for name in names]
    present = np.array([path.is_file() for path in paths], bool)
    if stated is None and not present.all():
        raise MissingFileError(
            f"{(~present).sum()} of the {len(paths)} labelled images in {root} are missing, such as "
            f"{paths[present.argmin()]}. Unpack the dataset's images there."
        )
    sizes = np.zeros((len(paths), 2), int) if stated is None else np.array(stated)
    found = (path for path, there in zip(paths, present, strict=True) if there)
    sizes[present] = np.reshape(list(prefetch(read_size, found, threads=_READING_THREADS, ahead=64)), (-1, 2))
    return sizes


def group_by_photo(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Returns the distinct names as they first appear, and the position of each given name among them."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return list(numbers), np.array([numbers[name] for name in names], int)


def keypoint_table(
    root: Path, names: Sequence[str], keypoints: np.ndarray, visible: np.ndarray, skeleton: Skeleton, **notes: Any
) -> Table:
    """Makes the table of a dataset that gives 2D keypoints for some of the people in its photos, and no boxes.

    Args:
        root: Holds the images.
        names: Each person's image.
        keypoints: NaN where there is no label. People with too few to span a box are left out.
        visible: Which are not hidden.
        skeleton: Of the keypoints.
        **notes: For the report.
    """
    boxes = keypoint_boxes(keypoints)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
    photos, owners = group_by_photo([names[row] for row in np.flatnonzero(kept).tolist()])
    numbers = np.arange(len(photos))
    return Table(
        SceneRows(0 * numbers, sequence=photos),
        ViewRows(numbers, photos, image_sizes(root, photos), all_people_listed=False),
        PersonRows(owners),
        SightingRows(owners, np.arange(len(owners)), boxes[kept], keypoints=keypoints[kept], visible=visible[kept]),
        skeleton2d=skeleton,
        notes={"boxes": "the keypoints' extent, with a tenth added at each end", **notes},
    )
