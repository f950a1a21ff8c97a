"""COCO's people, in the official layout, and any other file in its keypoint format."""

import collections
import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pydantic

from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import NOBODY, PersonRows, SceneRows, SightingRows, Table, ViewRows, keypoint_boxes
from hmr_core.settings import explain
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO

MAX_BYTES = 2 * 1024**3
_NORMALISED_BELOW = 2
_UNLABELLED = np.zeros((len(COCO), 3))

_Number = pydantic.FiniteFloat
_Size = Annotated[_Number, pydantic.Field(ge=0)]
_Side = Annotated[int, pydantic.Field(gt=0, lt=2**31)]
_Year = Annotated[Literal[2014, 2017], pydantic.BeforeValidator(lambda y: int(y) if str(y).isdecimal() else y)]


@dataclasses.dataclass(frozen=True)
class Options:
    """`year` is the release: BMP trains on 2014's."""

    year: _Year = 2017


def _as_triples(values: list[float]) -> np.ndarray:
    if len(values) not in (0, 3 * len(COCO)):
        raise ValueError(f"needs x, y and a flag for each of 17 keypoints, 51 numbers, but has {len(values)}")
    return np.reshape(values, (-1, 3)) if values else _UNLABELLED


@dataclasses.dataclass(frozen=True, slots=True)
class _Photo:
    id: int | str
    file_name: Annotated[str, pydantic.Field(max_length=1000)]
    width: _Side
    height: _Side
    all_people_listed: bool = True


@dataclasses.dataclass(frozen=True, slots=True)
class _Annotation:
    image_id: int | str
    bbox: tuple[_Number, _Number, _Size, _Size]
    keypoints: Annotated[list[_Number], pydantic.AfterValidator(_as_triples)] | None = None
    area: _Size | None = None
    iscrowd: bool = False
    category_id: int | str | None = None

    @property
    def triples(self) -> np.ndarray:
        return _UNLABELLED if self.keypoints is None else np.asarray(self.keypoints)


@dataclasses.dataclass(frozen=True, slots=True)
class _Category:
    id: int | str
    name: str = "person"
    keypoints: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class _File:
    images: list[_Photo]
    annotations: list[_Annotation]
    categories: tuple[_Category, ...] = ()


def read_file(path: Path, folder: str = "", posed_only: bool = False) -> Table:
    """Returns one scene for each photo, in order of image id. Crowds become ignore regions.

    Args:
        path: The JSON file.
        folder: Of the photos, from the dataset's root.
        posed_only: Leaves out the photos in which nobody has keypoints.
    """
    file = _parse(path)
    photos = sorted(file.images, key=lambda photo: (isinstance(photo.id, str), photo.id))
    labels = _people(path, file)
    _check_photos(path, photos, labels)
    if posed_only:
        posed = {str(each.image_id) for each in labels if each.triples[:, 2].any()}
        photos = [photo for photo in photos if str(photo.id) in posed]
        labels = [each for each in labels if str(each.image_id) in posed]

    rows = {str(photo.id): row for row, photo in enumerate(photos)}
    views = np.array([rows[str(each.image_id)] for each in labels], int)
    people = np.array([not each.iscrowd for each in labels], bool)
    names = [photo.file_name for photo in photos]
    return Table(
        SceneRows(np.zeros(len(photos)), sequence=names),
        ViewRows(
            np.arange(len(photos)),
            names,
            np.reshape([(photo.width, photo.height) for photo in photos], (-1, 2)),
            all_people_listed=[photo.all_people_listed for photo in photos],
            file=[f"{folder}/{name}" for name in names] if folder else None,
        ),
        PersonRows(views[people]),
        _sightings(path, labels, views, np.where(people, people.cumsum() - 1, NOBODY)),
        skeleton2d=COCO,
        notes={"labels": path.name} | ({"excluded": "photos in which nobody has keypoints"} if posed_only else {}),
    )


def _sightings(path: Path, labels: list[_Annotation], views: np.ndarray, persons: np.ndarray) -> SightingRows:
    triples = np.reshape([each.triples for each in labels], (-1, len(COCO), 3))
    corners, sides = np.split(np.reshape([each.bbox for each in labels], (-1, 4)), 2, axis=1)
    for field, values in (("bbox", sides), ("keypoints", triples[..., :2])):
        if 0 < values.max(initial=0) < _NORMALISED_BELOW:
            raise InputError(
                f"{path}: every {field} value is under {_NORMALISED_BELOW}. Give pixels, not shares of the image."
            )
    flags = triples[..., 2]
    points = np.where(flags[..., None] > 0, triples[..., :2], np.nan)
    boxes = np.hstack([corners, corners + sides])
    boxless = (flags > 0).any(1) & (sides.prod(1) == 0)  # some labelling tools write no box and no area
    boxes[boxless] = keypoint_boxes(points[boxless], margin=0)
    return SightingRows(views, persons, boxes, [each.area or np.nan for each in labels], points, flags == 2)


def _check_photos(path: Path, photos: list[_Photo], labels: list[_Annotation]) -> None:
    if not photos:
        raise InputError(f"{path} lists no images.")
    for field in ("id", "file_name"):
        value, count = collections.Counter(str(getattr(photo, field)) for photo in photos).most_common(1)[0]
        if count > 1:
            raise InputError(f"{path}: {count} images have the {field} {value}. Each needs its own.")
    if orphans := {str(each.image_id) for each in labels} - {str(photo.id) for photo in photos}:
        raise InputError(f"{path}: annotations name the image_id {min(orphans)}, which is not in images.")


def _parse(path: Path) -> _File:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024**3} GB. Split it.")
    try:
        return pydantic.TypeAdapter(_File).validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 JSON.") from None
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is not in COCO's keypoint format: {explain(error)}") from None


def _people(path: Path, file: _File) -> list[_Annotation]:
    """Returns the annotations of people, refusing a file in which they would be lost or misread."""
    used = {str(annotation.category_id) for annotation in file.annotations if annotation.category_id is not None}
    categories = file.categories or tuple(map(_Category, used or {"1"}))
    if unknown := used - {str(category.id) for category in categories}:
        raise InputError(f"{path}: annotations have the category_id {min(unknown)}, which is not in categories.")
    named = [category for category in categories if category.name.strip().lower() == "person"]
    chosen = named or [category for category in categories if category.keypoints]
    if len(chosen) != 1:
        raise InputError(
            f"{path}: it is not clear which category is people. Name exactly one of its categories person."
        )
    names = tuple(name.strip().lower().replace(" ", "_").replace("-", "_") for name in chosen[0].keypoints)
    if names and names != COCO.joints:
        raise InputError(f"{path} names other keypoints than COCO's 17. Their order must be: {', '.join(COCO.joints)}.")

    people = [each for each in file.annotations if str(each.category_id) in (str(chosen[0].id), "None")]
    if not people:
        raise InputError(f"{path} labels nobody: no annotation has the category_id {chosen[0].id}.")
    return people


def _files(root: Path, split: str, options: Options) -> list[Path]:
    return [root / "annotations" / f"person_keypoints_{split}{options.year}.json"]


def _read(root: Path, split: str, options: Options) -> Table:
    return read_file(_files(root, split, options)[0], f"{split}{options.year}", posed_only=split == "train")


READER = Reader(
    ("train", "val"), Options, _files, _read, where="https://cocodataset.org: that year's images and annotations"
)
