"""`results.npz`: a row for each person in each frame, and a JSON record of the run. It needs no pickle."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.io.atomic import replacing
from hmr_core.io.versions import check_version
from hmr_core.scene import People, Predictor, View
from smpl_jax.errors import InputError, MissingFileError

FORMAT_VERSION = 1
FILE_NAME = "results.npz"

_ROW_SHAPES = {"betas": (10,), "global_orient": (3,), "body_pose": (69,), "transl": (3,), "score": ()}
_ROW_SHAPES |= {"keypoints3d": (17, 3), "keypoints2d": (17, 2), "intrinsics": (3, 3)}


class ResultsWriter:
    """Collects the people of independent photos, giving each a track of their own."""

    def __init__(self, predictor: Predictor) -> None:
        self._record = {
            "fingerprint": dataclasses.asdict(predictor.body.fingerprint),
            "predictor": predictor.describe(),
        }
        self._predictor = predictor
        self._people: list[People] = []
        self._frames: list[dict[str, Any]] = []
        self._cameras: dict[str, dict[str, Any]] = {}
        self._unreadable: list[str] = []
        self.rows = 0

    def add(self, view: View, people: People) -> None:
        camera = view.camera or self._predictor.assumed_camera(view.size)
        self._cameras[view.source] = {
            "size": list(view.size),
            "intrinsics": camera.intrinsics.tolist(),
            "assumed": view.camera is None,
        }
        self._frames.append({"source": view.source, "frame": 0, "time": None, "people": len(people)})
        self._people.append(dataclasses.replace(people, track=people.track + self.rows, vertices=None))
        self.rows += len(people)

    def add_unreadable(self, source: str) -> None:
        self._unreadable.append(source)

    def write(self, path: Path, *, complete: bool = True) -> None:
        """Writes the file. `complete` is false if the run was stopped before its last input."""
        meta = {
            "format_version": FORMAT_VERSION,
            **self._record,
            "coordinates": "camera",
            "up_axis": "-y",
            "frame_rate": None,
            "cameras": self._cameras,
            "frames": self._frames,
            "unreadable": self._unreadable,
            "complete": complete,
        }
        parts = [people.columns() for people in self._people] or [_no_rows()]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        with replacing(path) as partial:
            np.savez(partial, allow_pickle=False, meta=json.dumps(meta), **columns)


def _no_rows() -> dict[str, np.ndarray]:
    labels = {"source": np.zeros(0, str), "frame": np.zeros(0, np.int64), "track": np.zeros(0, np.int64)}
    return labels | {name: np.zeros((0, *shape), np.float32) for name, shape in _ROW_SHAPES.items()}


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
