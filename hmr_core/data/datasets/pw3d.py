"""3DPW: one or two actors with gendered SMPL bodies, filmed by a moving phone."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.datasets import capture_rows as rows
from hmr_core.data.datasets.body_labels import noted
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import GENDERS, NOBODY, CameraRows, PersonRows, SceneRows, Table, keypoint_boxes
from hmr_core.geometry.camera import project
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import SMPL, Skeleton

_SEQUENCE_COUNTS = {"train": 24, "validation": 12, "test": 24}
_GENDERS = {"m": GENDERS.index("male"), "f": GENDERS.index("female")}
_ARM, _LEG = ("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle")

DETECTED = Skeleton(
    "openpose18",
    (
        *("nose", "neck"),
        *(f"{side}_{joint}" for limb in (_ARM, _LEG) for side in ("right", "left") for joint in limb),
        *("right_eye", "left_eye", "right_ear", "left_ear"),
    ),
)
# SMPL's hips, neck and head are not the keypoints of those names, so they are left to the column `smpl_joints`.
LIMBS = Skeleton("smpl_limbs", ("pelvis", *(f"{side}_{j}" for j in (*_ARM, *_LEG[1:]) for side in ("left", "right"))))


@dataclasses.dataclass(frozen=True)
class Options:
    """How to read 3DPW. No `sequences` means all that the split's folder holds."""

    sequences: rows.Names = ()
    stride: rows.Stride = 1


def _pickles(root: Path, split: str, options: Options) -> list[Path]:
    folder = root / "sequenceFiles" / split
    named = [folder / f"{name}.pkl" for name in dict.fromkeys(options.sequences)]
    return named or sorted(folder.glob("[!.]*.pkl")) or [folder / "*.pkl"]


def _first_image(root: Path, sequence: str) -> Path:
    return root / "imageFiles" / sequence / "image_00000.jpg"


def _files(root: Path, split: str, options: Options) -> list[Path]:
    paths = _pickles(root, split, options)
    return paths + [image for path in paths if (image := _first_image(root, path.stem)).is_file()]


def _read(root: Path, split: str, options: Options) -> Table:
    tables, invalid = [], 0
    for path in _pickles(root, split, options):
        record = pickles.read_pickle(path)
        with pickles.reading(path, "a sequence file of 3DPW"):
            valid = np.asarray(record["campose_valid"]).T > 0
            tables.append(_sequence(root, path.stem, record, valid, options.stride))
        invalid += int(np.count_nonzero(~valid[:: options.stride]))
    return noted(
        Table.join(tables),
        sequences=f"{len(tables)} of the split's {_SEQUENCE_COUNTS[split]}",
        frames=rows.thinned(options.stride),
        bodies="the dataset's, for SMPL of each actor's gender",
        keypoints2d="the dataset's detections, which are model-labelled",
        invalid=f"left out: {invalid} people in frames without `campose_valid`",
    )


def _sequence(root: Path, name: str, record: dict[str, Any], valid: np.ndarray, stride: int) -> Table:
    length, actors = valid.shape
    frames = np.arange(0, length, stride)
    scene, actor = np.nonzero(valid[frames])

    def column(field: str, *shape: int) -> np.ndarray:
        return rows.require_shape(field, record[field], actors, length, *shape)[actor, frames[scene]]

    joints = column("jointPositions", 72).reshape(-1, len(SMPL), 3)
    rows.require_human_size(joints, "jointPositions")
    people = PersonRows(
        scene,
        joints[:, LIMBS.slots_in(SMPL)],
        pose=column("poses", 72).reshape(-1, len(SMPL), 3),
        betas=rows.require_shape("betas", [np.ravel(own)[:10] for own in record["betas"]], actors, 10)[actor],
        transl=column("trans", 3),
        gender=np.array([_gender(letter) for letter in record["genders"]])[actor],
        extra={"identity": actor, "smpl_joints": joints.astype(np.float32)},
    )
    poses = rows.require_shape("cam_poses", record["cam_poses"], length, 4, 4)[frames]
    intrinsics = rows.require_shape("cam_intrinsics", record["cam_intrinsics"], 3, 3)
    in_camera = joints @ poses[scene, :3, :3].mT + poses[scene, None, :3, 3]
    detected = column("poses2d", 3, len(DETECTED)).mT
    width, height = np.rint(2 * intrinsics[:2, 2]).astype(int).tolist()
    return rows.dense_table(
        SceneRows(frames, sequence=name),
        people,
        CameraRows(np.broadcast_to(intrinsics, (len(frames), 3, 3)), poses[:, :3, :3], poses[:, :3, 3]),
        camera=np.where(valid[frames].any(1), np.arange(len(frames)), NOBODY)[:, None],
        sources=rows.numbered(f"imageFiles/{name}/image_", frames, 5)[:, None],
        sizes=np.array(rows.size_of(_first_image(root, name), (width, height))),
        pixels=np.where(detected[..., 2:] > 0, detected[..., :2], np.nan)[:, None],
        boxes=keypoint_boxes(project(in_camera, intrinsics))[:, None],
        all_people_listed=False,
        skeleton2d=DETECTED,
        skeleton3d=LIMBS,
        up=(0.0, 1.0, 0.0),
    )


def _gender(letter: str) -> int:
    if letter not in _GENDERS:
        raise InputError(f"genders holds {letter!r}, not 'm' or 'f'. Use the dataset's original file.")
    return _GENDERS[letter]


READER = Reader(
    splits=tuple(_SEQUENCE_COUNTS),
    options=Options,
    files=_files,
    read=_read,
    where="https://virtualhumans.mpi-inf.mpg.de/3DPW (sequenceFiles.zip and imageFiles.zip)",
)
