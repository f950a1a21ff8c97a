"""MPI-INF-3DHP's training set: eight performers, two sequences each, before fourteen cameras."""

import dataclasses
from pathlib import Path

import numpy as np

from hmr_core.data.datasets import capture_rows as rows
from hmr_core.data.datasets.body_labels import FitOptions, noted
from hmr_core.data.datasets.matlab import reading_mat
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import NOBODY, CameraRows, PersonRows, SceneRows, Table
from hmr_core.geometry.camera import Camera
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M

# The frames of each subject's two sequences, as the dataset's mpii_get_sequence_info.m counts them.
_LENGTHS = {"S1": (6416, 12430), "S2": (6502, 6081), "S3": (12488, 12283), "S4": (6171, 6675)}
_LENGTHS |= {"S5": (12820, 12312), "S6": (6188, 6145), "S7": (6239, 6320), "S8": (6468, 6054)}
_SUBJECTS = {"train": tuple(_LENGTHS)[:-1], "test": ("S8",), "all": tuple(_LENGTHS)}
SHORT_VIDEOS = {("S6", "Seq2", 2): 3911}
"""The frames of videos that end before their labels do."""

_TAKES, _CAMERAS = ("Seq1", "Seq2"), range(14)
_SLOTS = [4, 18, 19, 20, 23, 24, 25, 3, 5, 6, 7, 9, 10, 11, 14, 15, 16]  # of the H36M skeleton's joints, among the 28
_LABELS, _CALIBRATION = "annot.mat", "camera.calibration"


@dataclasses.dataclass(frozen=True)
class Options(FitOptions):
    """How to read MPI-INF-3DHP.

    Attributes:
        cameras: LMT's by default. BMP trains on 0, 1, 2, 4, 5, 6, 7 and 8.
        whole_body: Whether to leave out the views in which any joint is outside the image, as BMP does.
    """

    subjects: rows.Names = ()
    sequences: rows.Names = ()
    cameras: rows.Numbers = (0, 2, 7, 8)
    stride: rows.Stride = 10
    whole_body: bool = False


def _sequences(split: str, options: Options) -> list[tuple[str, str, int]]:
    subjects = rows.chosen("subjects", options.subjects, _SUBJECTS[split])
    takes = rows.chosen("sequences", options.sequences, _TAKES)
    return [(name, take, _LENGTHS[name][_TAKES.index(take)]) for name in subjects for take in takes]


def _files(root: Path, split: str, options: Options) -> list[Path]:
    folders = [root / subject / sequence for subject, sequence, _ in _sequences(split, options)]
    return [folder / name for folder in folders for name in (_LABELS, _CALIBRATION)] + options.fit_files(root, split)


def _read(root: Path, split: str, options: Options) -> Table:
    sequences, cameras = _sequences(split, options), list(rows.chosen("cameras", options.cameras, _CAMERAS))
    notes = {
        "subjects": ", ".join(dict.fromkeys(subject for subject, _, _ in sequences)),
        "cameras": ", ".join(map(str, cameras)),
        "frames": rows.thinned(options.stride) + ", in the views that show all joints" * options.whole_body,
        "joints": "the dataset's markerless capture, at true size",
        "boxes": "around the 2D joints",
    }
    if options.sequences:
        notes["sequences"] = ", ".join(dict.fromkeys(options.sequences))
    for (subject, sequence, camera), length in SHORT_VIDEOS.items():
        if camera in cameras and any((subject, sequence) == own[:2] for own in sequences):
            notes["short video"] = f"left out: camera {camera} of {subject} {sequence}, from frame {length}"
    table = Table.join([_sequence(root, *sequence, cameras, options) for sequence in sequences])
    return options.with_fits(noted(table, **notes), "3dhp", root, split)


def _sequence(root: Path, subject: str, sequence: str, length: int, cameras: list[int], options: Options) -> Table:
    folder = root / subject / sequence
    rig = _read_calibration(folder / _CALIBRATION, cameras)
    with reading_mat(folder / _LABELS, "MPI-INF-3DHP's annot.mat", "annot2", "annot3") as labels:
        points = rows.require_shape("annot3", labels["annot3"].flat[cameras[0]], -1, 28 * 3)
        pixels = np.stack([rows.require_shape("annot2", labels["annot2"].flat[n], len(points), 56) for n in cameras], 1)
    frames = np.arange(0, min(len(points), length), options.stride)
    world = rows.to_world(rig[0], points[frames].reshape(-1, 28, 3)[:, _SLOTS] * rows.MILLIMETRE)
    pixels = pixels[frames].reshape(-1, len(rig), 28, 2)[:, :, _SLOTS]
    rows.require_human_size(world, folder / _LABELS)
    for view, camera in enumerate(rig):
        what = f"{folder / _LABELS}, camera {cameras[view]}"
        rows.require_agreement(camera.project(world), pixels[:, view], camera.size, what, _CALIBRATION)

    sizes = np.array([camera.size for camera in rig])
    filmed = frames[:, None] < [SHORT_VIDEOS.get((subject, sequence, number), length) for number in cameras]
    if options.whole_body:
        filmed &= rows.in_image(pixels, sizes).all(-1)
    stems = [f"{subject}/{sequence}/imageFrames/video_{number}/frame_" for number in cameras]
    return rows.dense_table(
        SceneRows(frames, subject, sequence),
        PersonRows(np.arange(len(frames)), world),
        CameraRows.of(rig),
        camera=np.where(filmed, np.arange(len(rig)), NOBODY),
        sources=np.stack([rows.numbered(stem, frames + 1, 6) for stem in stems], 1),
        sizes=sizes,
        pixels=pixels,
        boxes=rows.boxes_in_image(pixels, sizes),
        skeleton2d=H36M,
        skeleton3d=H36M,
        up=(0.0, 1.0, 0.0),
    )


def _read_calibration(path: Path, cameras: list[int]) -> list[Camera]:
    """After a heading, each line holds a key and its numbers, and `name` begins a camera."""
    with pickles.reading(path, "a Skeletool calibration"):
        records: dict[int, dict[str, np.ndarray]] = {}
        for key, *words in filter(None, map(str.split, path.read_text("utf-8-sig").splitlines()[1:])):
            if key == "name":
                record = records.setdefault(int(words[0]), {})
            elif records:
                record[key] = np.array(words, float)
        if absent := [number for number in cameras if number not in records]:
            raise InputError(f"it has no camera {absent[0]}. Download it again.")
        return [_camera(records[number]) for number in cameras]


def _camera(record: dict[str, np.ndarray]) -> Camera:
    if np.any(record.get("radial", 0)):
        raise InputError("it states a lens, which MPI-INF-3DHP's training set has not. Use the original file.")
    intrinsic, extrinsic = record["intrinsic"].reshape(4, 4), record["extrinsic"].reshape(4, 4)
    width, height = record["size"].astype(int).tolist()
    return Camera(intrinsic[:3, :3], (width, height), extrinsic[:3, :3], extrinsic[:3, 3] * rows.MILLIMETRE)


def video_of(root: Path, stem: str) -> Path:
    """Returns the video whose frames' names begin with `stem`."""
    subject, sequence, _, video, _ = stem.split("/")
    return root / subject / sequence / "imageSequence" / f"{video}.avi"


READER = Reader(
    splits=tuple(_SUBJECTS),
    options=Options,
    files=_files,
    read=_read,
    where="https://vcai.mpi-inf.mpg.de/3dhp-dataset, by its get_dataset.sh, "
    "or name the `subjects` and `sequences` that you have",
    frames="Extract them from the videos with `hmr extract 3dhp`, adding the run's --config or any --option.",
)
