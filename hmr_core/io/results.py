"""`results.npz`: a row for each person in each frame, and a JSON record of the run. It needs no pickle."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmr_core.geometry.camera import Camera
from hmr_core.io.atomic import replacing
from hmr_core.io.versions import check_version
from hmr_core.scene import People, Predictor, View
from smpl_jax import BodyModel
from smpl_jax.errors import InputError, MissingFileError

FORMAT_VERSION = 1
FILE_NAME = "results.npz"
RAW_NAME = "results_raw.npz"

_ROW_SHAPES = {"betas": (10,), "global_orient": (3,), "body_pose": (69,), "transl": (3,), "score": ()}
_ROW_SHAPES |= {"keypoints3d": (17, 3)}
_ONE_CAMERA_SHAPES = {"keypoints2d": (17, 2), "intrinsics": (3, 3)}
WORLD_POSITIONS = ("transl", "keypoints3d", "points")


class ResultsWriter:
    """Collects the people of independent photos, giving each a track of their own."""

    def __init__(self, predictor: Predictor) -> None:
        self._record = camera_meta(predictor)
        self._predictor = predictor
        self._people: list[People] = []
        self._frames: list[dict[str, Any]] = []
        self._cameras: dict[str, dict[str, Any]] = {}
        self._unreadable: list[str] = []
        self.rows = 0

    def add(self, view: View, people: People) -> None:
        self._cameras[view.source] = describe_view(view, self._predictor)
        self._frames.append({"source": view.source, "frame": 0, "time": None, "people": len(people)})
        labels = {"source": np.full(len(people), view.source), "track": people.track + self.rows}
        self._people.append(dataclasses.replace(people, **labels, vertices=None))
        self.rows += len(people)

    def add_unreadable(self, source: str) -> None:
        self._unreadable.append(source)

    def write(self, path: Path, *, complete: bool = True, **more_meta: Any) -> None:
        """Writes the file. `complete` is false if the run was stopped before its last input."""
        meta = {
            **self._record,
            "cameras": self._cameras,
            "frames": self._frames,
            "unreadable": self._unreadable,
            "complete": complete,
            **more_meta,
        }
        _save(path, meta, [people.columns() for people in self._people] or [no_rows(False)])


class RigResultsWriter:
    """Collects the people that a rig saw, in the world's frame and with the tracks that they come with.

    Args:
        method: What to record about the method and its weights.
        cameras: By name, in the order of `People.observed`; None if each frame brings its own.
        up: The world's up direction.
    """

    def __init__(
        self,
        body: BodyModel,
        method: Mapping[str, Any],
        *,
        cameras: Mapping[str, Camera] | None,
        up: ArrayLike,
        frame_rate: float | None,
    ) -> None:
        self._record = rig_meta(body, method, cameras, up, frame_rate)
        self._parts: list[dict[str, np.ndarray]] = []
        self._frames: list[dict[str, Any]] = []
        self.rows = 0

    def add(
        self, source: str, frame: int, time: float | None, people: People, cameras: Mapping[str, Camera] | None = None
    ) -> None:
        """Adds one instant, even if nobody is in it. `cameras` are its own, where the rig changes."""
        record = {"source": source, "frame": frame, "time": time, "people": len(people)}
        self._frames.append(record | ({"cameras": _describe(cameras)} if cameras else {}))
        if len(people):
            labels = {"source": np.full(len(people), source), "frame": np.full(len(people), frame, np.int64)}
            self._parts.append(dataclasses.replace(people, vertices=None).columns() | labels)
            self.rows += len(people)

    def write(self, path: Path, complete: bool = True, **more_meta: Any) -> None:
        """Writes the file. `complete` is false if the run was stopped before its last frame."""
        parts = [
            {name: np.asarray(value, np.float64 if name in WORLD_POSITIONS else None) for name, value in part.items()}
            for part in self._parts or [no_rows(True)]
        ]
        _save(path, {**self._record, "frames": self._frames, "unreadable": [], "complete": complete} | more_meta, parts)


def join_results(parts: Sequence[Path], path: Path, without: Collection[str] = (), **more_meta: Any) -> None:
    """Writes the files of one run's consecutive parts as one, `without` the keys of `meta` that were each part's."""
    pieces, frames, rows = [], [], 0
    cameras: dict[str, Any] = {}
    for part in parts:
        people, meta = load_results(part)
        first_track = rows if meta["coordinates"] == "camera" else 0
        pieces.append(people.columns() | {"track": people.track + first_track})
        frames += meta["frames"]
        cameras |= meta["cameras"]
        rows += len(people)
    meta = {key: value for key, value in meta.items() if key not in without} | {"cameras": cameras, "frames": frames}
    _save(path, meta | more_meta, [piece for piece in pieces if len(piece["score"])] or pieces[:1])


def camera_meta(predictor: Predictor) -> dict[str, Any]:
    """Returns what every file of a single-view method's results records."""
    identity = {"fingerprint": dataclasses.asdict(predictor.body.fingerprint), "predictor": predictor.describe()}
    return identity | {"coordinates": "camera", "up_axis": "-y", "frame_rate": None}


def describe_view(view: View, predictor: Predictor) -> dict[str, Any]:
    """Returns a source's entry in such a file's `cameras`."""
    camera = view.camera or predictor.assumed_camera(view.size)
    return {"size": list(view.size), "intrinsics": camera.intrinsics.tolist(), "assumed": view.camera is None}


def rig_meta(
    body: BodyModel,
    method: Mapping[str, Any],
    cameras: Mapping[str, Camera] | None,
    up: ArrayLike,
    frame_rate: float | None,
) -> dict[str, Any]:
    """Returns what every file of a rig's results records. The arguments are `RigResultsWriter`'s."""
    direction = np.asarray(up, np.float64)
    axis = int(np.abs(direction).argmax())
    return {
        "fingerprint": dataclasses.asdict(body.fingerprint),
        "predictor": dict(method),
        "coordinates": "world",
        "up_axis": "-" * bool(direction[axis] < 0) + "xyz"[axis],
        "up": direction / np.linalg.norm(direction),
        "frame_rate": frame_rate,
        "cameras": _describe(cameras or {}),
    }


def meta_text(meta: Mapping[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **meta}, default=lambda array: array.tolist())


def _describe(cameras: Mapping[str, Camera]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "size": camera.size,
            "intrinsics": camera.intrinsics,
            "rotation": camera.rotation,
            "translation": camera.translation,
            "lens": dataclasses.asdict(camera.lens) if camera.lens else None,
        }
        for name, camera in cameras.items()
    }


def no_rows(in_world: bool) -> dict[str, np.ndarray]:
    """Returns the arrays of a file in which there is nobody."""
    shapes = _ROW_SHAPES if in_world else _ROW_SHAPES | _ONE_CAMERA_SHAPES
    labels = {"source": np.zeros(0, str), "frame": np.zeros(0, np.int64), "track": np.zeros(0, np.int64)}
    return labels | {name: np.zeros((0, *shape), np.float32) for name, shape in shapes.items()}


def _column(name: str, parts: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    if name != "observed":
        return np.concatenate([part[name] for part in parts])
    views = max(part[name].shape[1] for part in parts)  # a benchmark's rigs differ in size
    return np.concatenate([np.pad(p[name], ((0, 0), (0, views - p[name].shape[1]), (0, 0), (0, 0))) for p in parts])


def _save(path: Path, meta: Mapping[str, Any], parts: Sequence[Mapping[str, np.ndarray]]) -> None:
    columns = {name: _column(name, parts) for name in parts[0] if all(name in part for part in parts)}
    with replacing(path) as partial:
        np.savez(partial, allow_pickle=False, meta=meta_text(meta), **columns)


def load_results(path: str | os.PathLike[str]) -> tuple[People, dict[str, Any]]:
    """Returns a results file's rows and its `meta`."""
    try:
        with np.load(path) as file:
            meta = json.loads(file["meta"].item())
            check_version(meta["format_version"], FORMAT_VERSION, path)
            return People(**{name: file[name] for name in file if name != "meta"}), meta
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist. Check the path.") from None
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole hmr-jax results file ({error}).") from None
