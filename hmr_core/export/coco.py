"""Projected keypoints in COCO's results format, which pycocotools scores."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from hmr_core.data.datasets.coco import MAX_BYTES
from hmr_core.export.recording import Recording, Source
from hmr_core.io.text import listing, tidy
from hmr_core.settings import explain
from smpl_jax.errors import InputError, MissingFileError

_COCO_NAME = re.compile(r"(?<!\d)(\d{12})\.\w+$")


@dataclasses.dataclass(frozen=True)
class _Image:
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


@dataclasses.dataclass(frozen=True)
class _Category:
    id: int | str
    name: str = "person"
    keypoints: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class _Index:
    """What is needed of an annotation file. COCO's test sets have no more than this."""

    images: list[_Image]
    categories: tuple[_Category, ...] = ()


def coco_results(recording: Recording, annotations: Path | None = None) -> list[dict[str, Any]]:
    """Returns an entry for each row, with the image and category ids of `annotations` if it is given."""
    people, sources = recording.people, recording.sources
    if people.keypoints2d is None:
        raise InputError(f"{recording.path} is from a rig, and COCO's format is for single images. Use --format trc.")
    if annotations is None:
        ids, category = _own_ids(sources), 1
    else:
        index = _read_index(annotations)
        ids, category = [[own] for own in _listed_ids(sources, index, annotations)], _person(index, annotations)
    triples = np.dstack([people.keypoints2d, np.ones(people.keypoints2d.shape[:2])]).astype(float).round(3)
    return [
        {
            "image_id": own[np.searchsorted(source.frames, people.frame[row])],
            "category_id": category,
            "keypoints": triples[row].ravel().tolist(),
            "score": float(people.score[row]),
            "file_name": source.name,
            "frame": int(people.frame[row]),
            "track_id": int(people.track[row]),
        }
        for source, own in zip(sources, ids, strict=True)
        for row in source.rows
    ]


def write_coco(path: Path, results: list[dict[str, Any]]) -> None:
    path.write_text(json.dumps(results))


def _own_ids(sources: list[Source]) -> list[Any]:
    """Photos named as COCO's are have their ids in their names. Any other frames are counted from 1."""
    named = [int(match[1]) for s in sources if len(s.frames) == 1 and (match := _COCO_NAME.search(s.name))]
    if len(set(named)) == len(sources):
        return [[number] for number in named]
    ends = np.cumsum([len(source.frames) for source in sources]).tolist()
    return [range(end + 1 - len(source.frames), end + 1) for source, end in zip(sources, ends, strict=True)]


def _listed_ids(sources: list[Source], index: _Index, path: Path) -> Iterator[int | str]:
    """A source and a `file_name` may start from different folders, so one need only end with the other."""
    by_name = collections.defaultdict(list)
    for image in index.images:
        by_name[_parts(image.file_name)[0]].append(image)
    by_ending = collections.defaultdict(list)
    for image in index.images:
        for ending in _parts(image.file_name):
            by_ending[ending].append(image)
    taken: dict[int | str, str] = {}
    for source in sources:
        whole, *endings = _parts(source.name)
        found = by_name[whole] or by_ending[whole] or next(filter(None, map(by_name.get, endings)), [])
        if len(found) != 1 or len(source.frames) > 1:
            problem = (
                f"could be any of {listing(image.file_name for image in found)}" if found[1:] else "is not a photo"
            )
            raise InputError(
                f"{source.name} {problem} in {path}. Predict on the folder that its file_names start from."
            )
        (image,) = found
        if (other := taken.setdefault(image.id, source.name)) != source.name:
            raise InputError(f"{other} and {source.name} both match the image {image.id} of {path}. Export only one.")
        for camera in source.cameras.values():
            if image.width and image.height and camera.size != (image.width, image.height):
                raise InputError(
                    f"{source.name} is {camera.size} (width, height), but {(image.width, image.height)} in {path}. "
                    "Predict on the photos that were annotated, at their size."
                )
        yield image.id


def _parts(name: str) -> list[str]:
    """Returns a path, and then each shorter ending of it."""
    parts = [part for part in re.split(r"[/\\]", tidy(name)) if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts))] or [""]


def _person(index: _Index, path: Path) -> Any:
    named = [category for category in index.categories if category.name.strip().lower() == "person"]
    chosen = named or [category for category in index.categories if category.keypoints]
    if index.categories and len(chosen) != 1:
        raise InputError(f"{path}: it is not clear which category is people. Name exactly one of them person.")
    return chosen[0].id if chosen else 1


def _read_index(path: Path) -> _Index:
    if not path.is_file():
        raise MissingFileError(f"{path} is not a file. Name a JSON file in COCO's format.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024**3} GB. Keep only its images and categories.")
    try:
        return pydantic.TypeAdapter(_Index).validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is not UTF-8 JSON in COCO's format: {explain(error)}") from None
