"""MuCo-3DHP: MPI-INF-3DHP's performers composited into groups, in the release of Moon et al."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.datasets import capture_rows as rows
from hmr_core.data.datasets.body_labels import FitOptions
from hmr_core.data.datasets.mupots import MUPOTS
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import CameraRows, PersonRows, SceneRows, Table
from hmr_core.geometry.camera import project
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M

_LABELS = "MuCo-3DHP.json"
_SLOTS = H36M.slots_in(MUPOTS)  # its 21 joints are MuPoTS's, then hands and toes
_SHAPES = {"keypoints_img": (21, 2), "keypoints_cam": (21, 3), "keypoints_vis": (21,)}


@dataclasses.dataclass(frozen=True)
class Options(FitOptions):
    """How to read MuCo-3DHP. `stride` thins the images, in the file's order."""

    stride: rows.Stride = 1


def _files(root: Path, split: str, options: Options) -> list[Path]:
    return [root / _LABELS, *options.fit_files(root, split)]


def _read(root: Path, split: str, options: Options) -> Table:
    with pickles.reading(path := root / _LABELS, "MuCo-3DHP's annotations"):
        document = json.loads(path.read_text("utf-8-sig"), object_hook=_packed)
        known = {image["id"] for image in document["images"]}
        if strays := [person["image_id"] for person in document["annotations"] if person["image_id"] not in known]:
            raise InputError(f"an annotation names the image {strays[0]}, which it does not list. Download it again.")
        table = _table(document["images"][:: options.stride], document["annotations"])
    return options.with_fits(table, "muco", root, split)


def _packed(record: dict[str, Any]) -> dict[str, Any]:
    """Packs each person as they are parsed, since all of them would fill several gigabytes as Python's lists."""
    if "keypoints_cam" not in record:
        return record
    fields = [rows.require_shape(name, record[name], *shape) for name, shape in _SHAPES.items()]
    joints = np.column_stack(fields)[_SLOTS].astype(np.float32)
    return {"image_id": record["image_id"], "bbox": record["bbox"], "joints": joints}


def _table(images: list[dict[str, Any]], people: list[dict[str, Any]]) -> Table:
    scene_of = {image["id"]: row for row, image in enumerate(images)}
    people = [person for person in people if person["image_id"] in scene_of]
    scene = np.array([scene_of[person["image_id"]] for person in people], int)
    pixels, points, visible = np.split(np.stack([person["joints"] for person in people]), [2, 5], axis=-1)
    points = points * rows.MILLIMETRE
    corner, sides = np.split(rows.require_shape("bbox", [person["bbox"] for person in people], -1, 4), 2, axis=1)
    sizes = np.array([(image["width"], image["height"]) for image in images], int)
    intrinsics = np.tile(np.eye(3), (len(images), 1, 1))
    intrinsics[:, [0, 1], [0, 1]] = rows.require_shape("f", [image["f"] for image in images], -1, 2)
    intrinsics[:, :2, 2] = rows.require_shape("c", [image["c"] for image in images], -1, 2)
    rows.require_human_size(points, "keypoints_cam")
    rows.require_agreement(project(points, intrinsics[scene]), pixels, tuple(sizes.max(0)), "keypoints_cam", "f and c")
    names = [image["file_name"] for image in images]
    return rows.dense_table(
        SceneRows(list(scene_of), sequence=[name.partition("/")[0] for name in names]),
        PersonRows(scene, points),
        CameraRows(intrinsics),
        camera=np.arange(len(images))[:, None],
        sources=np.array(names)[:, None],
        sizes=sizes[:, None],
        pixels=pixels[:, None],
        boxes=np.concatenate([corner, corner + sides], 1)[:, None],
        visible=visible.mT > 0,
        skeleton2d=H36M,
        skeleton3d=H36M,
        notes={"joints": "MPI-INF-3DHP's markerless capture, composited"},
    )


READER = Reader(
    splits=("train",),
    options=Options,
    files=_files,
    read=_read,
    where="the MuCo links in the README of https://github.com/mks0601/3DMPPE_POSENET_RELEASE",
)
