"""CMU Panoptic, as its toolbox downloads it: groups of people in a dome of cameras."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hmr_core.data.datasets import capture_rows as rows
from hmr_core.data.datasets.body_labels import FitOptions, noted
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import CameraRows, PersonRows, SceneRows, Table
from hmr_core.io.calibration import UNITS, load_calibration
from hmr_core.io.text import parse_file
from smpl_jax import pickles
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.skeletons import Skeleton

_LIMBS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO19 = Skeleton(
    "panoptic19",
    (
        *("neck", "nose", "pelvis"),
        *(f"{side}_{joint}" for part in (_LIMBS, ("eye", "ear")) for side in ("left", "right") for joint in part),
    ),
)
SEQUENCES = ("160422_haggling1", "160422_mafia2", "160422_ultimatum1", "160906_pizza1")
_HD_CAMERAS = [f"00_{node:02d}" for node in range(31)]
_CONFIDENT = 0.1
_LABELS, _PREFIX = "hdPose3d_stage1_coco19", "body3DScene_"


@dataclasses.dataclass(frozen=True)
class Options(FitOptions):
    """How to read CMU Panoptic.

    Attributes:
        sequences: BMP's by default. Any with `coco19` labels can be named.
        frame_lists: A folder with a `SEQUENCE.txt` of frame numbers for each. They then take the place of `stride`.
    """

    sequences: rows.Names = SEQUENCES
    cameras: rows.Names = ("00_16", "00_30")
    stride: rows.Stride = 10
    frame_lists: str = ""


def _paths(root: Path, sequence: str, options: Options) -> list[Path]:
    """Returns the calibration, the labels' folder and any list of frames."""
    listed = [Path(options.frame_lists).expanduser() / f"{sequence}.txt"] if options.frame_lists else []
    folder = root / sequence / _LABELS
    nested = folder / "hd"  # some sequences' archives unpack one level deeper
    return [root / sequence / f"calibration_{sequence}.json", nested if nested.is_dir() else folder, *listed]


def _files(root: Path, split: str, options: Options) -> list[Path]:
    labels = [path for sequence in options.sequences for path in _paths(root, sequence, options)]
    return labels + options.fit_files(root, split)


def _read(root: Path, split: str, options: Options) -> Table:
    sequences, cameras = dict.fromkeys(options.sequences), rows.chosen("cameras", options.cameras, _HD_CAMERAS)
    strided = f"of the labelled ones, {rows.thinned(options.stride)}; not CRMH's lists"
    table = noted(
        Table.join([_sequence(root, sequence, cameras, options) for sequence in sequences]),
        sequences=", ".join(sequences),
        cameras=", ".join(cameras),
        frames=f"those listed in {options.frame_lists}" if options.frame_lists else strided,
        joints=f"the dataset's triangulated detections with a confidence over {_CONFIDENT}, without CRMH's additions",
        boxes="around the projected joints",
    )
    return options.with_fits(table, "panoptic", root, split)


def _sequence(root: Path, sequence: str, cameras: Sequence[str], options: Options) -> Table:
    calibration, folder, *listed = _paths(root, sequence, options)
    calibrated = load_calibration(calibration, "cm")
    if absent := [name for name in cameras if name not in calibrated]:
        raise InputError(f"{calibration} has no camera {absent[0]}. Name other `cameras`.")
    rig = [calibrated[name] for name in cameras]
    if listed:
        frames = np.unique(parse_file(listed[0], _frame_numbers, "a list of frame numbers"))
    else:
        frames = np.array(sorted(int(path.stem[-8:]) for path in folder.glob(f"{_PREFIX}{'[0-9]' * 8}.json")), int)
        if not len(frames := frames[frames % options.stride == 0]):
            raise MissingFileError(
                f"{folder} has no {_PREFIX}*.json at a stride of {options.stride}. Unpack it there, or lower `stride`."
            )
    bodies = [_read_bodies(folder / f"{_PREFIX}{frame:08d}.json") for frame in frames.tolist()]
    joints = np.concatenate([own for _, own in bodies])
    world = np.where(joints[..., 3:] > _CONFIDENT, joints[..., :3] * UNITS["cm"], np.nan)
    rows.require_human_size(world, folder)
    people = PersonRows(
        np.repeat(np.arange(len(frames)), [len(own) for own, _ in bodies]),
        world,
        extra={"identity": np.concatenate([own for own, _ in bodies])},
    )
    labelled = np.flatnonzero(np.isfinite(world).any((1, 2)))
    pixels, sizes = rows.projected(rig, world[labelled]), np.array([camera.size for camera in rig])
    return rows.dense_table(
        SceneRows(frames, sequence=sequence),
        people.take(labelled),
        CameraRows.of(rig),
        camera=np.arange(len(rig)),
        sources=np.stack([rows.numbered(f"{sequence}/hdImgs/{name}/{name}_", frames, 8) for name in cameras], 1),
        sizes=sizes,
        pixels=pixels,
        boxes=rows.boxes_in_image(pixels, sizes),
        skeleton2d=COCO19,
        skeleton3d=COCO19,
        up=(0.0, -1.0, 0.0),
    )


def _frame_numbers(text: str) -> list[int]:
    return [round(float(word)) for word in text.split()]  # NumPy's savetxt writes them as floats


def _read_bodies(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns each person's number, and their joints with a confidence."""
    with pickles.reading(path, "a frame of Panoptic's coco19 labels"):
        bodies = json.loads(path.read_bytes())["bodies"]
        joints = [rows.require_shape("joints19", body["joints19"], 4 * len(COCO19)) for body in bodies]
        return np.array([body["id"] for body in bodies], int), np.reshape(joints, (-1, len(COCO19), 4))


def video_of(root: Path, stem: str) -> Path:
    """Returns the video whose frames' names begin with `stem`."""
    sequence, _, camera, _ = stem.split("/")
    return root / sequence / "hdVideos" / f"hd_{camera}.mp4"


READER = Reader(
    splits=("test",),
    options=Options,
    files=_files,
    read=_read,
    where="http://domedb.perception.cs.cmu.edu, by panoptic-toolbox's getData.sh, or name other `sequences`",
    frames="Extract them from the videos with `hmr extract panoptic`, adding the run's --config or any --option.",
)
