"""A results file as a Predictor, so that meshes made once can be joined to scenes again and again."""

import collections
import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import smpl_jax
from hmr_core.bodies import OPEN, BodySource
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from hmr_core.io.results import ResultsWriter, load_results
from hmr_core.prefetch import prefetch
from hmr_core.scene import People, Predictor, Scene, SceneKey, SceneSource, View
from smpl_jax import BodyModel, Fingerprint
from smpl_jax.errors import InputError

_PARAMETERS = ("betas", "global_orient", "body_pose", "transl")


def keyed_source(key: SceneKey, view: View) -> str:
    """Names an image apart from those of every other dataset and split."""
    return "/".join([*map(str, dataclasses.astuple(key)), view.source])


def store_predictions(
    predictor: Predictor, sources: Sequence[SceneSource], path: Path, on_scene: Callable[[], Any] = lambda: None
) -> int:
    """Writes what a single-view method finds in every view of every scene. Returns the number of people."""

    def read(job: tuple[SceneSource, int]) -> list[Scene]:
        scene = job[0][job[1]].without_labels()
        views = [dataclasses.replace(view.loaded(), source=keyed_source(scene.key, view)) for view in scene.views]
        return [dataclasses.replace(scene, views=(view,)) for view in views]

    writer = ResultsWriter(predictor)
    for scenes in prefetch(read, ((source, index) for source in sources for index in range(len(source)))):
        for scene, people in zip(scenes, predictor.predict(scenes), strict=True):
            writer.add(scene.views[0], people)
        on_scene()
    writer.write(path)
    return writer.rows


class StoredPredictor:
    """Gives back the people that a single-view method found, by `keyed_source` or else by the image's own name."""

    def __init__(self, path: str | os.PathLike[str], body: BodySource = None) -> None:
        people, meta = load_results(path)
        if people.keypoints2d is None:
            raise InputError(f"{path} holds a rig's results. Name those of a single-view method; see `hmr label`.")
        fingerprint = Fingerprint(**meta["fingerprint"])
        if body is None and not fingerprint.is_open:
            raise InputError(f"{path} holds {fingerprint.name}'s parameters. Name that file with --body FILE.")
        if not isinstance(body, BodyModel):
            body = smpl_jax.load(os.fspath(body or OPEN))
        body.fingerprint.require(fingerprint, ("shape_space",), f"the meshes in {path}")
        self.body = body
        # Posing stays on the host, so that loader threads never wait for an accelerator.
        self._host_body = jax.device_put(body, jax.local_devices(backend="cpu")[0])
        self._path, self._columns, self._description = os.fspath(path), people.columns(), meta["predictor"]
        self._sources = {frame["source"] for frame in meta["frames"]}
        self._rows = collections.defaultdict(list)
        for row, source in enumerate(people.source.tolist()):
            self._rows[source].append(row)

    def predict(self, scenes: Sequence[Scene]) -> list[People]:
        return [self._people(scene) for scene in scenes]

    def assumed_camera(self, size: Size) -> Camera:
        return Camera.from_focal(max(size), size)

    def describe(self) -> dict[str, Any]:
        return {**self._description, "precomputed": self._path}

    def _people(self, scene: Scene) -> People:
        (view,) = scene.views
        names = keyed_source(scene.key, view), view.source
        source = next((name for name in names if name in self._sources), None)
        if source is None:
            raise InputError(f"{self._path} has no entry for {names[0]}. Make it again for this data: `hmr label`.")
        rows = self._rows.get(source, [])
        meshes = [self._host_body(**{name: self._columns[name][row] for name in _PARAMETERS}).vertices for row in rows]
        vertices = np.array(meshes, np.float32).reshape(len(rows), self.body.num_vertices, 3)
        return People(**{name: column[rows] for name, column in self._columns.items()}, vertices=vertices)
