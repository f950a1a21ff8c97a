"""Labels that other projects have prepared: the pickles of CRMH and BMP, and SPIN's .npz files.

Both hold the 24-joint superset, with 3D labels in the camera's axes, and neither holds cameras.
"""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.datasets.photos import group_by_photo, image_sizes
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import GENDERS, PersonRows, SceneRows, SightingRows, Table, ViewRows, keypoint_boxes
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import SUPERSET

_JOINTS = len(SUPERSET)
_PELVIS, _HIPS = SUPERSET.index("pelvis"), [SUPERSET.index("left_hip"), SUPERSET.index("right_hip")]
_EYES = [SUPERSET.index("left_eye"), SUPERSET.index("right_eye")]
_HEAD = [SUPERSET.index("neck"), SUPERSET.index("head_top")]
_SPIN_SIDE = 200  # pixels at a scale of 1
_NEAREST = 0.5  # metres; a root that is nearer to the camera's plane than this was centred
_TALLEST = 5.0  # metres
_ENOUGH_FOR_A_BOX = 6  # keypoints
_EVERYONE_LABELLED = ("h36m", "3dhp", "muco", "panoptic")
_2D_ONLY = ("coco", "mpii", "lsp", "lspet", "posetrack")
_SUBJECTS = {"h36m": r"(?:^|/)(S[0-9]+)[_/]", "3dhp": r"(?:^|/)(T?S[0-9]+)/"}
_GENDERS = {name[:length]: number for number, name in enumerate(GENDERS) for length in (1, None)}


@dataclasses.dataclass(frozen=True)
class Options:
    """`prepared` is the file's path from the dataset's root."""

    prepared: str = ""


@dataclasses.dataclass(frozen=True)
class _People:
    """A row for each person. Every field after `boxes` is NaN or 0 where the file has no label."""

    photo: np.ndarray
    boxes: np.ndarray
    keypoints: np.ndarray
    keypoints3d: np.ndarray
    pose: np.ndarray
    betas: np.ndarray
    gender: np.ndarray


def prepared_reader(name: str, splits: tuple[str, ...]) -> Reader[Options]:
    """Returns a reader that takes a dataset's labels from a prepared file, and its images from its root."""

    def files(root: Path, split: str, options: Options) -> list[Path]:
        # Images that arrive later can change the sizes and the folder that the index holds.
        return [root / Path(options.prepared).expanduser(), *filter(Path.is_dir, [root, *sorted(root.glob("*/"))])]

    def read(root: Path, split: str, options: Options) -> Table:
        return _read(name, root, files(root, split, options)[0])

    where = "the data instructions of CRMH (.pkl) or SPIN (.npz)"
    return Reader(splits, Options, files, read, where, "Put them there, as the project that prepared the labels does.")


def _read(name: str, root: Path, path: Path) -> Table:
    if (suffix := path.suffix.lower()) not in (".pkl", ".npz"):
        raise InputError(f"prepared must name a .pkl file of CRMH or BMP, or an .npz file of SPIN, not {path}.")
    names, stated, people = _read_spin(path) if suffix == ".npz" else _read_crmh(path, name)
    points = people.keypoints3d
    if np.nan_to_num(np.fmax.reduce(points, 1) - np.fmin.reduce(points, 1)).max(initial=0) > _TALLEST:
        raise InputError(f"{path} has a person over {_TALLEST:g} m across. Its 3D keypoints must be in metres.")
    folder, numbers = _image_folder(root, names[0]), np.arange(len(names))
    files = [f"{folder}{photo}" for photo in names]
    subjects = [found[1] if (found := re.search(_SUBJECTS.get(name, "()"), photo)) else "" for photo in names]
    absolute = _roots(points)[:, 2] > _NEAREST
    return Table(
        SceneRows(0 * numbers, subjects, names),
        ViewRows(
            numbers, names, image_sizes(root, files, stated), all_people_listed=name in _EVERYONE_LABELLED, file=files
        ),
        PersonRows(people.photo, points, absolute, people.pose, people.betas, gender=people.gender),
        SightingRows(people.photo, np.arange(len(people.photo)), people.boxes, keypoints=people.keypoints),
        skeleton2d=SUPERSET,
        skeleton3d=SUPERSET,
        notes={"labels": f"{path.name}, in {'SPIN' if suffix == '.npz' else 'CRMH'}'s layout"},
    )


def _read_spin(path: Path) -> tuple[list[str], None, _People]:
    with pickles.reading_arrays(path, "an .npz file in SPIN's layout") as file:
        names, photo = group_by_photo(_text(file["imgname"]))
        count = len(photo)
        centres, reach = np.reshape(file["center"], (count, 2)), np.reshape(file["scale"], (count, 1)) * _SPIN_SIDE / 2
        keypoints = _flagged(file, "part", count, 2)
        # SPIN's square is padded for cropping, and would put a slender person on too coarse a level.
        enough = np.isfinite(keypoints[..., 0]).sum(1, keepdims=True) >= _ENOUGH_FOR_A_BOX
        boxes = np.where(enough, keypoint_boxes(keypoints), np.hstack([centres - reach, centres + reach]))
        body = _bodies(file, count, file.get("has_smpl", 1), "gender")
        if not names:
            raise InputError("it lists no images.")
        return names, None, _People(photo, boxes, keypoints, _flagged(file, "S", count, 3), *body)


def _read_crmh(path: Path, dataset: str) -> tuple[list[str], np.ndarray, _People]:
    records = pickles.read_pickle(path)
    with pickles.reading(path, "a pickle in CRMH's layout"):
        if not (isinstance(records, list) and records and all(isinstance(record, dict) for record in records)):
            raise InputError("it is not a list with a dict for each image, as CRMH's pickles are.")
        names, rows = group_by_photo(_text([record["filename"] for record in records]))
        stated = np.zeros((len(names), 2), int)
        stated[rows] = [(record["width"], record["height"]) for record in records]
        each = (vars(_crmh_people(record, row, dataset)).values() for record, row in zip(records, rows, strict=True))
        return names, stated, _People(*map(np.concatenate, zip(*each, strict=True)))


def _crmh_people(record: Mapping[str, Any], photo: int, dataset: str) -> _People:
    boxes = np.reshape(record["bboxes"], (-1, 4))
    count = len(boxes)
    keypoints = _flagged(record, "kpts2d", count, 2)
    if dataset == "posetrack" and np.isnan(keypoints[:, _HEAD]).all():  # CRMH files the head's two joints as eyes
        keypoints[:, _HEAD + _EYES] = keypoints[:, _EYES + _HEAD]
    if dataset in _2D_ONLY:  # as BMP does: whatever else these hold is an estimate
        record = {}
    points = _flagged(record, "kpts3d", count, 3)
    if "roots" in record:
        points += np.reshape(record["roots"], (count, 1, 3)) / 1000 - _roots(points)[:, None]
    body = _bodies(record, count, record.get("has_smpl", 0), "genders")
    return _People(np.full(count, photo), boxes, keypoints, points, *body)


def _flagged(labels: Mapping[str, Any], key: str, count: int, axes: int) -> np.ndarray:
    if key not in labels or not count:
        return np.full((count, _JOINTS, axes), np.nan, np.float32)
    if (values := np.asarray(labels[key], np.float32)).shape != (count, _JOINTS, axes + 1):
        raise InputError(f"{key} has shape {values.shape}, not {(count, _JOINTS, axes + 1)}: 24 joints and a flag.")
    return np.where(values[..., axes:] > 0, values[..., :axes], np.nan)


def _bodies(labels: Mapping[str, Any], count: int, has_body: Any, gender_key: str) -> tuple[np.ndarray, ...]:
    """Returns poses, betas and genders."""
    pose, betas = np.full((count, 24, 3), np.nan, np.float32), np.zeros((count, 10), np.float32)
    if "pose" in labels and (rows := np.broadcast_to(np.ravel(has_body), count) > 0).any():
        pose[rows] = np.reshape(labels["pose"], pose.shape)[rows]
        betas[rows] = np.reshape(labels["shape" if "shape" in labels else "betas"], betas.shape)[rows]
    genders = _text(labels[gender_key]) if gender_key in labels else ["neutral"] * count
    if unknown := set(genders) - _GENDERS.keys():
        raise InputError(f"{gender_key} holds {min(unknown)!r}. Each must be m, f or n.")
    return pose, betas, np.array([_GENDERS[gender] for gender in genders], np.int8).reshape(count)


def _text(values: Any) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in np.ravel(values).tolist()]


def _roots(points: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(points[:, _PELVIS]), points[:, _HIPS].mean(1), points[:, _PELVIS])


def _image_folder(root: Path, first: str) -> str:
    """Files differ on whether their names include the images' folder, such as `images/` or `train2014/`."""
    if (root / first).is_file() or not root.is_dir():
        return ""
    folders = [folder.name for folder in sorted(root.iterdir()) if (folder / first).is_file()]
    if len(folders) > 1:
        raise InputError(f"{first} is in both {root / folders[0]} and {root / folders[1]}. Move one of them away.")
    return f"{folders[0]}/" if folders else ""
