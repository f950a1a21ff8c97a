"""Human3.6M: one performer before four cameras, in either layout and with whichever SMPL fits the user has."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from hmr_core.data.datasets import h36m_fits
from hmr_core.data.datasets.body_labels import FitOptions, with_origin
from hmr_core.data.datasets.capture_rows import Names, chosen, thinned
from hmr_core.data.datasets.h36m_clips import CAMERAS, CLIPS, DAMAGED, LOST_VIDEO, SUBJECTS, Metadata
from hmr_core.data.datasets.h36m_layouts import RawClip, read_lt, read_raw
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import Table
from hmr_core.prefetch import core_count, prefetch
from smpl_jax.errors import InputError

_METADATA = "metadata.xml"
_RAW_STRIDE = 5
_BODY_FOLDERS = {"mosh": "mosh", "substitute": "annotations"}
_ORIGINS = {"mosh": "MoSh", "substitute": "I2L-MeshNet's substitute fits, not MoSh"}


@dataclasses.dataclass(frozen=True)
class Options(FitOptions):
    """How to read Human3.6M.

    Attributes:
        bodies: "auto" takes the first that is there of MoSh, the substitutes and, for training, `hmr fit`'s.
        layout: "auto" is "lt" if `lt_labels` is there.
        sequences: Clips, such as "Directions-1". None means all thirty.
        stride: Keeps frames whose number is a multiple of it. 0 is every fifth raw frame, and all that LT lists.
        damaged: Whether to keep the three clips of S9 whose labels are shifted.
        boxes: For the raw layout. "auto" is "masks" if the first subject has them.
        undistorted: For LT's layout: whether to read its undistorted frames.
    """

    bodies: Literal["auto", "none", "mosh", "substitute", "fitted"] = "auto"  # type: ignore[assignment]
    layout: Literal["auto", "raw", "lt"] = "auto"
    subjects: Names = ()
    sequences: Names = ()
    cameras: Names = CAMERAS
    stride: Annotated[int, pydantic.Field(ge=0)] = 0
    damaged: bool = False
    boxes: Literal["auto", "masks", "joints"] = "auto"
    lt_labels: str = "extra/human36m-multiview-labels-GTbboxes.npy"
    undistorted: bool = False


class _Plan:
    """What the options come to for one root."""

    def __init__(self, root: Path, split: str, options: Options) -> None:
        self.root, self.split, self.options = root, split, options
        self.subjects = chosen("subjects", options.subjects, SUBJECTS[split])
        self.sequences = chosen("sequences", options.sequences, list(CLIPS))
        self.cameras = chosen("cameras", options.cameras, CAMERAS)
        self.lt_labels = root / options.lt_labels
        self.lt = options.layout == "lt" or (options.layout == "auto" and self.lt_labels.exists())
        if options.undistorted and not self.lt:
            raise InputError(f"undistorted needs Learnable Triangulation's layout, but there is no {self.lt_labels}.")
        self.stride = options.stride or (1 if self.lt else _RAW_STRIDE)
        has_masks = (root / self.subjects[0] / "MySegmentsMat/ground_truth_bb").is_dir()
        self.masks = options.boxes == "masks" or (options.boxes == "auto" and has_masks)
        self.bodies = self._find_bodies() if options.bodies == "auto" else options.bodies

    @functools.cached_property
    def metadata(self) -> Metadata:
        return Metadata.read(self.root / _METADATA)

    def body_folder(self, kind: str) -> Path:
        given = self.options.bodies_path
        return Path(given).expanduser() if given else self.root / _BODY_FOLDERS[kind]

    def asks_for(self, subject: str, clip: str) -> bool:
        return subject in self.subjects and clip in self.sequences

    def keeps(self, subject: str, clip: str) -> bool:
        return self.asks_for(subject, clip) and (self.options.damaged or (subject, clip) not in DAMAGED)

    def raw_clips(self) -> list[RawClip]:
        names = self.metadata.names
        clips = [RawClip(self.root, subject, *named) for subject in self.subjects for named in names[subject].items()]
        return [clip for clip in clips if self.keeps(clip.subject, clip.clip) and clip.filming(self.cameras)]

    def _find_bodies(self) -> str:
        if (self.body_folder("mosh") / self.subjects[0]).is_dir():
            return "mosh"
        if h36m_fits.substitute_file(self.body_folder("substitute"), self.subjects[0]).exists():
            return "substitute"
        if self.options.bodies_path and self.body_folder("mosh").is_dir():
            raise InputError(f"{self.options.bodies_path} holds no fits of {self.subjects[0]}. Check bodies_path.")
        return "auto"


def _files(root: Path, split: str, options: Options) -> list[Path]:
    plan = _Plan(root, split, options)
    files = [plan.lt_labels] if plan.lt else []
    if plan.bodies == "substitute":
        files += [h36m_fits.substitute_file(plan.body_folder("substitute"), subject) for subject in plan.subjects]
    elif plan.bodies != "mosh":
        files += options.fit_files(root, split)
    if plan.lt and plan.bodies != "mosh":
        return files
    if not (root / _METADATA).exists():
        return [root / _METADATA, *([] if plan.lt else [root / subject for subject in plan.subjects]), *files]
    for clip in plan.raw_clips():
        if not plan.lt:
            cameras = clip.filming(plan.cameras)
            files += [clip.points, *map(clip.pixels, cameras), *map(clip.masks, cameras if plan.masks else [])]
        if plan.bodies == "mosh":
            files.append(h36m_fits.mosh_file(plan.body_folder("mosh"), clip.subject, clip.name))
    return [root / _METADATA, *files]


def _read(root: Path, split: str, options: Options) -> Table:
    plan = _Plan(root, split, options)

    @functools.lru_cache(maxsize=1)  # clips come a subject at a time
    def labeller(subject: str) -> h36m_fits.Labeller:
        if plan.bodies == "mosh":
            return h36m_fits.mosh(plan.body_folder("mosh"), subject, plan.metadata)
        return h36m_fits.substitutes(plan.body_folder("substitute"), subject)

    published = plan.bodies in _ORIGINS
    table = Table.join([labeller(subject)(clip, own) if published else own for subject, clip, own in _clips(plan)])
    table = dataclasses.replace(table, notes=_notes(plan))
    return with_origin(table, _ORIGINS[plan.bodies]) if published else options.with_fits(table, "h36m", root, split)


def _clips(plan: _Plan) -> Iterator[tuple[str, str, Table]]:
    if plan.lt:
        clips = read_lt(plan.lt_labels, plan.subjects, plan.cameras, plan.stride, plan.options.undistorted)
        return (found for found in clips if plan.keeps(*found[:2]))

    def read(clip: RawClip) -> tuple[str, str, Table]:
        return (
            clip.subject,
            clip.clip,
            read_raw(clip, plan.metadata, clip.filming(plan.cameras), plan.stride, plan.masks),
        )

    return prefetch(read, plan.raw_clips(), threads=min(core_count(), 4))


def _notes(plan: _Plan) -> dict[str, str]:
    boxes = "the dataset's masks" if plan.masks else "around the 2D joints"
    frames = "undistorted" if plan.options.undistorted else "distorted"
    notes = {
        "layout": f"Learnable Triangulation's, with {frames} frames" if plan.lt else "the raw download",
        "subjects": ", ".join(plan.subjects),
        "cameras": ", ".join(plan.cameras),
        "frames": "of those that its labels list, " * plan.lt + thinned(plan.stride),
        "joints": "the dataset's motion capture",
        "boxes": f"squares, from {plan.lt_labels.name}" if plan.lt else boxes,
    }
    if plan.options.sequences:
        notes["sequences"] = ", ".join(plan.sequences)
    if damaged := ", ".join(" ".join(clip) for clip in DAMAGED if plan.asks_for(*clip)):
        notes["damaged clips"] = (
            f"{'kept' if plan.options.damaged else 'left out'}: {damaged}, whose labels are shifted"
        )
    if plan.asks_for(*LOST_VIDEO[:2]) and LOST_VIDEO[2] in plan.cameras:
        notes["missing video"] = "left out: camera {2} of {0} {1}".format(*LOST_VIDEO)
    return notes


def video_of(root: Path, stem: str) -> Path:
    """Returns the video whose frames' names begin with `stem`."""
    if stem.startswith("images/"):
        subject, _, name = stem.removeprefix("images/").partition("_")
        return root / subject / "Videos" / f"{name.replace('_', ' ')}.mp4"
    _, subject, clip, sequence, camera, _ = stem.split("/")
    if sequence != "imageSequence":
        raise InputError("Undistorted frames come from Learnable Triangulation's script. Leave `undistorted` off.")
    # h36m-fetch, on which that layout builds, unpacks into `extracted`.
    unpacked = root / "extracted" if (root / "extracted").is_dir() else root
    return RawClip(unpacked, subject, clip, Metadata.read(root / _METADATA).names[subject][clip]).video(camera)


READER = Reader(
    splits=tuple(SUBJECTS),
    options=Options,
    files=_files,
    read=_read,
    where="http://vision.imar.ro/human3.6m after registering, with metadata.xml from its code release "
    "(docs/datasets-3d.md lists the archives and the fits), or name the `subjects` and `sequences` that you have",
    frames="Extract them from the videos with `hmr extract h36m`, adding the run's --config or any --option.",
)
