"""Spares a single-view method its second look at the frames that a rig was checked on."""

from collections.abc import Hashable, Sequence
from typing import Any

from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from hmr_core.scene import People, Predictor, Scene, SceneKey

_MOST_PEOPLE = 2000  # whose meshes are 170 MB


class Remembering:
    """A `Predictor` that keeps what it found in the first `frames` instants that it is shown, for one more use.

    A scene's key, a view's name and its camera must together tell its image, as they do within one take.
    """

    def __init__(self, predictor: Predictor, frames: int) -> None:
        self._predictor, self._frames, self.body = predictor, frames, predictor.body
        self._instants: set[SceneKey] = set()
        self._kept: dict[Hashable, People] = {}
        self._room = _MOST_PEOPLE

    def predict(self, scenes: Sequence[Scene]) -> list[People]:
        kept = [self._kept.pop(_identity(scene), None) for scene in scenes]
        new = [scene for scene, people in zip(scenes, kept, strict=True) if people is None]
        found = self._predictor.predict(new) if new else []
        for scene, people in zip(new, found, strict=True):
            if len(self._instants) < self._frames:
                self._instants.add(scene.key)
            if scene.key in self._instants and scene.views[0].camera and len(people) <= self._room:
                self._kept[_identity(scene)], self._room = people, self._room - len(people)
        rest = iter(found)
        return [next(rest) if people is None else people for people in kept]

    def assumed_camera(self, size: Size) -> Camera:
        return self._predictor.assumed_camera(size)

    def describe(self) -> dict[str, Any]:
        return self._predictor.describe()


def _identity(scene: Scene) -> Hashable:
    (view,) = scene.views
    return scene.key, view.source, view.camera and view.camera.projection.tobytes()
