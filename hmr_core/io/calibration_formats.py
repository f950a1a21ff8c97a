"""Each tool's calibration file, taken apart into one record for each camera."""

import collections
import dataclasses
import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2

from hmr_core.io.text import listing, parse_file
from smpl_jax.errors import InputError, MissingFileError

_YAML = (".yml", ".yaml")
_CAMERA_TABLE_KEYS = frozenset({"matrix", "distortions", "rotation", "translation"})
_NOT_CAMERA_TABLES = frozenset({"metadata", "capture_volume", "charuco", "checkerboard"})


@dataclasses.dataclass(frozen=True)
class Document:
    """A calibration file's content, not yet checked.

    Attributes:
        unit: The format's own; None if it has none.
        cameras: Each one's name and keys.
        shared: The keys that stand outside any camera.
    """

    format: str
    unit: str | None
    cameras: list[tuple[str, dict[str, Any]]]
    shared: dict[str, Any]


def read_document(path: Path) -> Document:
    """Reads a file by its suffix. A folder stands for the EasyMocap files in it."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist. Check the path.")
    if path.is_dir() or path.suffix.lower() in _YAML:
        return _read_easymocap(path)
    if path.suffix.lower() == ".toml":
        return _read_toml(path)
    if path.suffix.lower() == ".json":
        return _read_json(path)
    raise InputError(
        f"{path} is not a calibration that can be read. Give a .json (OpenCV style or Panoptic), a .toml (Anipose, "
        "Pose2Sim or FreeMoCap) or EasyMocap's intri.yml and extri.yml."
    )


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value and found[key] is not value:
            raise ValueError(f"the key {key!r} appears twice")
    return found


def _read_json(path: Path) -> Document:
    content = parse_file(path, lambda text: json.loads(text, object_pairs_hook=_unique_keys), "a JSON calibration")
    shared = content if isinstance(content, dict) else {}
    listed = next((value for key, value in shared.items() if key.lower() == "cameras"), content)
    if isinstance(listed, dict):  # by name, perhaps beside notes, which hold no arrays
        tables = {key: value for key, value in listed.items() if isinstance(value, dict)}
        cameras = [
            (key, table)
            for key, table in tables.items()
            if listed is not content or any(isinstance(value, list | dict) for value in table.values())
            if key.lower() not in _NOT_CAMERA_TABLES
        ]
        shared = {key: value for key, value in shared.items() if listed is not content or key not in tables}
    else:
        entries = listed if isinstance(listed, list) else []
        cameras = [(_name_of(entry, place, path), entry) for place, entry in enumerate(entries, 1)]
    if "calibDataSource" in shared or any({"distCoef", "panel", "node"} <= entry.keys() for _, entry in cameras):
        return Document("Panoptic", "cm", cameras, shared)
    return Document("OpenCV JSON", "m", cameras, shared)


def _name_of(entry: object, place: int, path: Path) -> str:
    keys = {key.strip().lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    name = keys.get("name", keys.get("id"))
    if not isinstance(name, str | int) or name == "":
        raise InputError(f"{path}: camera number {place} has no 'name'. Name it after its video or folder of frames.")
    return str(name)


def _read_toml(path: Path) -> Document:
    content = parse_file(path, tomllib.loads, "a TOML calibration")
    tables = {
        key: table
        for key, table in content.items()
        if isinstance(table, dict) and key not in _NOT_CAMERA_TABLES and _CAMERA_TABLE_KEYS & set(map(str.lower, table))
    }
    cameras = [(str(table.get("name") or key), table) for key, table in tables.items()]
    metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    shared = {key: value for key, value in content.items() if key not in tables} | metadata
    if {"charuco_square_size", "board"} & metadata.keys() or any("world_position" in t for t in tables.values()):
        return Document("FreeMoCap", "mm", cameras, shared)
    # Anipose numbers its tables from 0, whatever the cameras are called, and never writes `fisheye = false`.
    numbered = all(key.removeprefix("cam_").isdecimal() for key in tables)
    if numbered and ("cam_0" in tables or not any(table.get("fisheye") is False for table in tables.values())):
        return Document("Anipose", None, cameras, shared)
    return Document("Pose2Sim", "m", cameras, shared)


def _read_easymocap(path: Path) -> Document:
    files = _easymocap_files(path)
    inner, outer = (parse_file(file, _parse_storage, "OpenCV's YAML") for file in files)
    by_camera: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for key, value in (inner | outer).items():
        field, _, name = key.partition("_")
        by_camera[name][field] = value
    if not isinstance(inner.get("names"), list):
        raise InputError(f"{files[0]} has no list of 'names'. Is it EasyMocap's intri.yml?")
    # A name without quotes arrives as a number, less the leading zeros that its keys keep.
    spelt = {int(name): name for name in by_camera if name.isdecimal()}
    names = [spelt.get(name, str(name)) if isinstance(name, int) else str(name) for name in inner["names"]]
    cameras = [(name, by_camera[name]) for name in names if name != "none"]
    for name, entry in cameras:
        if "Rot" in entry:  # EasyMocap reads only the rotation vector back
            entry.setdefault("R", entry.pop("Rot"))
        for field, file in (("K", files[0]), ("R", files[1]), ("T", files[1])):
            if field not in entry:
                raise InputError(f"{file}, camera {name}: '{field}_{name}' is missing. Add it, or remove the camera.")
    return Document("EasyMocap", "m", cameras, {})


def _easymocap_files(path: Path) -> tuple[Path, Path]:
    folder = path if path.is_dir() else path.parent
    present = {file.name.lower(): file for file in folder.iterdir() if file.suffix.lower() in _YAML}
    name = next((name for name in ("intri.yml", "intri.yaml") if name in present), "intri.yml")
    name = name if path.is_dir() else path.name.lower()
    wanted = name.replace("extri", "intri"), name.replace("intri", "extri")
    if wanted[0] == wanted[1]:
        raise InputError(f"{path} is neither intri.yml nor extri.yml, and EasyMocap's are the only YAML files read.")
    if missing := [name for name in wanted if name not in present]:
        raise InputError(
            f"{folder} lacks {listing(missing)}. EasyMocap's calibration is both files, side by side; "
            "for another format, name the file itself."
        )
    return present[wanted[0]], present[wanted[1]]


def _parse_storage(text: str) -> dict[str, Any]:
    storage = cv2.FileStorage()
    try:
        storage.open(text.lstrip(), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY | cv2.FILE_STORAGE_FORMAT_YAML)
        content = _plain(storage.root())
    except cv2.error as error:
        raise ValueError(str(error).partition("error: ")[2].strip()[:200]) from None
    return content if isinstance(content, dict) else {}


def _plain(node: cv2.FileNode) -> Any:
    if node.isMap():
        keys = node.keys()
        return {key: _plain(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_plain(node.at(index)) for index in range(node.size())]
    if node.isInt():
        return int(node.real())
    return node.real() if node.isReal() else node.string()
