"""PoseTrack 2018: the labelled frames of its videos."""

import dataclasses
from pathlib import Path, PurePosixPath
from typing import Annotated

import numpy as np
import pydantic

from hmr_core.data.datasets.photos import first_present, image_sizes
from hmr_core.data.datasets.reader import NoOptions, Reader
from hmr_core.data.datasets.table import NOBODY, PersonRows, SceneRows, SightingRows, Table, ViewRows, keypoint_boxes
from hmr_core.io.text import parse_file
from hmr_core.settings import explain
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO, Skeleton

POSETRACK = Skeleton("posetrack", ("nose", "neck", "head_top", *COCO.joints[3:]))
_PLAUSIBLE = (-100, 10_000)  # pixels; some labels lie far outside
_NO_KEYPOINTS = np.full((len(POSETRACK), 2), np.nan)

_Box = tuple[float, float, float, float]


@dataclasses.dataclass(frozen=True)
class _Frame:
    id: int
    file_name: Annotated[str, pydantic.Field(pattern=r"/[0-9]+\.\w+$", max_length=1000)]
    is_labeled: bool
    ignore_regions_x: tuple[list[float], ...] = ()
    ignore_regions_y: tuple[list[float], ...] = ()

    def regions(self) -> list[_Box]:
        outlines = zip(self.ignore_regions_x, self.ignore_regions_y, strict=False)
        return [(min(x), min(y), max(x), max(y)) for x, y in outlines if x and y]


@dataclasses.dataclass(frozen=True)
class _Annotation:
    image_id: int
    keypoints: Annotated[list[float], pydantic.Field(min_length=51, max_length=51)] | tuple[()] = ()
    bbox: _Box | tuple[()] = ()
    bbox_head: _Box | tuple[()] = ()
    track_id: int = -1

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the box and the keypoints. Someone without keypoints may have only a box around the head."""
        triples = np.reshape(self.keypoints or [0] * 51, (-1, 3))
        points = np.where(((triples[:, 2] > 0) & _plausible(triples[:, :2]))[:, None], triples[:, :2], np.nan)
        boxes = (_corners(self.bbox), keypoint_boxes(points), _corners(self.bbox_head))
        usable = (box for box in boxes if _plausible(box) and (box[2:] > box[:2]).all())
        return next(usable, keypoint_boxes(points)), points


@dataclasses.dataclass(frozen=True)
class _Video:
    images: list[_Frame]
    annotations: list[_Annotation]


_VIDEOS = pydantic.TypeAdapter(_Video)


def _plausible(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(((pixels >= _PLAUSIBLE[0]) & (pixels <= _PLAUSIBLE[1])).all(-1))


def _corners(box: _Box | tuple[()]) -> np.ndarray:
    left, top, width, height = box or (np.nan,) * 4
    return np.array([left, top, left + width, top + height])


def _labels(root: Path, split: str) -> list[Path]:
    folder = first_present(root / "annotations" / split, root / "posetrack_data" / "annotations" / split)
    return sorted(folder.glob("[!.]*.json")) or [folder / "*.json"]


def _files(root: Path, split: str, options: NoOptions) -> list[Path]:
    return [*_labels(root, split), root / "images" / split]


def _read(root: Path, split: str, options: NoOptions) -> Table:
    return Table.join([table for path in _labels(root, split) if (table := _read_video(root, path))])


def _parse(text: str) -> _Video:
    try:
        return _VIDEOS.validate_json(text)
    except pydantic.ValidationError as error:
        raise ValueError(explain(error).rstrip(".")) from None


def _read_video(root: Path, path: Path) -> Table | None:
    video = parse_file(path, _parse, "PoseTrack 2018's labels")
    if orphans := {each.image_id for each in video.annotations} - {frame.id for frame in video.images}:
        raise InputError(f"{path}: annotations name the image_id {min(orphans)}, which is not in images.")
    peopled = {each.image_id for each in video.annotations}
    if not (frames := [frame for frame in video.images if frame.is_labeled and frame.id in peopled]):
        return None
    rows = {frame.id: row for row, frame in enumerate(frames)}
    seen = [(rows[each.image_id], each.track_id, *each.labels()) for each in video.annotations if each.image_id in rows]
    seen += [(rows[frame.id], -1, np.array(box), _NO_KEYPOINTS) for frame in frames for box in frame.regions()]
    views, tracks, boxes, keypoints = map(np.array, zip(*seen, strict=True))
    people = np.isfinite(keypoints).any((1, 2))
    persons = np.where(people, people.cumsum() - 1, NOBODY)
    names = [frame.file_name for frame in frames]
    return Table(
        SceneRows([int(PurePosixPath(name).stem) for name in names], sequence=path.stem),
        ViewRows(np.arange(len(frames)), names, image_sizes(root, names[:1])),
        PersonRows(views[people], extra={"track": tracks[people]}),
        SightingRows(views, persons, boxes, keypoints=keypoints).take(np.isfinite(boxes).all(1)),
        skeleton2d=POSETRACK,
        notes={
            "labels": "the dataset's keypoints, on the frames that it marks as labelled",
            "excluded": f"keypoints outside {_PLAUSIBLE[0]} to {_PLAUSIBLE[1]} pixels",
        },
    )


READER = Reader(("train", "val"), NoOptions, _files, _read, where="PoseTrack's authors: the 2018 images and labels")
