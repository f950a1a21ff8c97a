"""Scenes from a file in COCO's keypoint format."""

import collections
import dataclasses
import functools
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from hmr_core.geometry.affine import Image
from hmr_core.io.images import read_image
from hmr_core.scene import Keypoints, Person, Scene, SceneKey, Sighting, View
from hmr_core.settings import explain
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.skeletons import COCO

MAX_BYTES = 2 * 1024**3
_AREA_OF_BOX = 0.53  # the mean share of a box that COCO's masks fill
_NORMALISED_BELOW = 2

_Number = pydantic.FiniteFloat
_Size = Annotated[_Number, pydantic.Field(ge=0)]


def _as_triples(values: list[float]) -> np.ndarray:
    if len(values) not in (0, 3 * len(COCO)):
        raise ValueError(f"needs x, y and a flag for each of 17 keypoints, 51 numbers, but has {len(values)}")
    return np.reshape(values, (-1, 3))


@dataclasses.dataclass(frozen=True, slots=True)
class _Photo:
    id: int | str
    file_name: str
    width: pydantic.PositiveInt
    height: pydantic.PositiveInt
    all_people_listed: bool = True


@dataclasses.dataclass(frozen=True, slots=True)
class _Annotation:
    image_id: int | str
    bbox: tuple[_Number, _Number, _Size, _Size]
    keypoints: Annotated[list[_Number], pydantic.AfterValidator(_as_triples)] | None = None
    area: _Size | None = None
    iscrowd: bool = False
    category_id: int | str | None = None

    def as_sighting(self, order: int) -> Sighting:
        left, top, width, height = self.bbox
        box = np.array([left, top, left + width, top + height])
        triples = np.reshape([] if self.keypoints is None else self.keypoints, (-1, 3))
        points, flags = triples[:, :2], triples[:, 2]
        if flags.any() and not width * height:  # some labelling tools write no box and no area
            box = np.concatenate([points[flags > 0].min(0), points[flags > 0].max(0)])
        area = self.area or _AREA_OF_BOX * float((box[2:] - box[:2]).prod())
        if not flags.any():
            return Sighting(box, area, order=order)
        return Sighting(box, area, Keypoints(COCO, points, flags > 0), flags == 2, order)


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


class CocoScenes:
    """One scene for each photo, in order of image id. Crowds become ignore regions.

    Args:
        path: The JSON file.
        images: The folder that its `file_name`s start from; the file's own folder by default.
    """

    def __init__(self, path: Path, images: Path | None = None) -> None:
        self.name = path.name
        self._path, self._folder = path, images or path.parent
        file = _parse(path)
        self._photos = sorted(file.images, key=lambda photo: (isinstance(photo.id, str), photo.id))
        self._annotations = collections.defaultdict(list)
        for annotation in _people(path, file):
            self._annotations[str(annotation.image_id)].append(annotation)
        self._check()

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> Scene:
        photo = self._photos[index]
        people, crowds = [], []
        for order, annotation in enumerate(self._annotations.get(str(photo.id), ())):
            sighting = annotation.as_sighting(order)
            if annotation.iscrowd:
                crowds.append(sighting)
            else:
                people.append(Person((sighting,)))
        view = View(
            photo.file_name,
            (photo.width, photo.height),
            functools.partial(self._read, photo),
            ignore=tuple(crowds),
            all_people_listed=photo.all_people_listed,
        )
        return Scene(SceneKey(self.name, sequence=photo.file_name), (view,), tuple(people))

    def _locate(self, photo: _Photo) -> Path:
        return self._folder / photo.file_name.replace("\\", "/")

    def _read(self, photo: _Photo) -> Image:
        image = read_image(self._locate(photo))
        if image.shape[:2] != (photo.height, photo.width):
            raise InputError(
                f"{self._locate(photo)} is {image.shape[1]}x{image.shape[0]} upright, but {self._path} labels it as "
                f"{photo.width}x{photo.height}. Use the photo that was labelled."
            )
        return image

    def _check(self) -> None:
        if not self._photos:
            raise InputError(f"{self._path} lists no images.")
        for field in ("id", "file_name"):
            value, count = collections.Counter(str(getattr(photo, field)) for photo in self._photos).most_common(1)[0]
            if count > 1:
                raise InputError(f"{self._path}: {count} images have the {field} {value}. Each needs its own.")
        if orphans := self._annotations.keys() - {str(photo.id) for photo in self._photos}:
            raise InputError(f"{self._path}: annotations name the image_id {min(orphans)}, which is not in images.")
        if missing := [path for path in map(self._locate, self._photos) if not path.is_file()]:
            raise MissingFileError(
                f"{len(missing)} of the {len(self)} photos of {self._path} are missing, such as {missing[0]}. "
                "Name the folder that holds them: --images to evaluate, --config.data.coco.images to train."
            )


def _parse(path: Path) -> _File:
    if not path.is_file():
        raise MissingFileError(f"{path} is not a file. Name a JSON file in COCO's keypoint format.")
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
    sizes = (max(each.bbox[2:]) for each in people)
    reaches = (
        np.reshape(each.keypoints, (-1, 3))[:, :2].max(initial=0) for each in people if each.keypoints is not None
    )
    for field, values in (("bbox", sizes), ("keypoints", reaches)):
        if 0 < max(values, default=0) < _NORMALISED_BELOW:
            raise InputError(
                f"{path}: every {field} value is under {_NORMALISED_BELOW}. Give pixels, not shares of the image."
            )
    return people
