"""Some of a dataset's labels as arrays: a row for each person in each view, in the 24-joint superset."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from hmr_core.data.truth import Truth
from hmr_core.scene import Keypoints, Person, Scene, SceneSource, Sighting, View
from smpl_jax.skeletons import SUPERSET

_FEWEST_JOINTS = 6
# Where a body's joints and a dataset's mean the same point closely enough to compare.
LIMBS = np.arange(12)


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """NaN marks whatever has no label.

    Attributes:
        scenes: Those that the rows come from.
        views: Each row's view.
        visible: Which of `pixels` are not hidden.
        joints: The 3D labels, in the scene's frame.
        projected: Those in the image: through the camera, or else by the scale and shift that suit `pixels` best.
        calibrated: Whether they went through a camera.
        body_joints: Of the labelled body, in the scene's frame; `body_projected` are those in the image.
        up: The up axis that the scene states, if it has several views.
    """

    scenes: list[Scene]
    views: list[View]
    boxes: Float[np.ndarray, "rows 4"]
    pixels: Float[np.ndarray, "rows 24 2"]
    visible: Bool[np.ndarray, "rows 24"]
    joints: Float[np.ndarray, "rows 24 3"]
    projected: Float[np.ndarray, "rows 24 2"]
    calibrated: Bool[np.ndarray, " rows"]
    body_joints: Float[np.ndarray, "rows 24 3"]
    body_projected: Float[np.ndarray, "rows 24 2"]
    up: Float[np.ndarray, "rows 3"]

    @property
    def sizes(self) -> Float[np.ndarray, " rows"]:
        """The long side of each box."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).max(1).clip(min=1)


def sample_of(source: SceneSource, count: int, truth: Truth | None) -> Sample:
    """Reads the labels of up to `count` scenes, drawn with a fixed seed. Without `truth`, bodies are left out."""
    chosen = np.random.default_rng(0).choice(len(source), min(count, len(source)), replace=False)
    scenes, views, rows = [source[int(index)] for index in chosen], [], []
    for scene in scenes:
        for person in scene.people:
            body_joints = _body_joints(person, truth)
            for view, sighting in zip(scene.views, person.sightings, strict=True):
                if sighting:
                    views.append(view)
                    rows.append(_row(scene, view, person, sighting, body_joints))
    shapes = {"boxes": (4,), "visible": (24,), "calibrated": (), "up": (3,), "joints": (24, 3), "body_joints": (24, 3)}
    shapes |= dict.fromkeys(("pixels", "projected", "body_projected"), (24, 2))
    columns = {name: np.reshape([row[name] for row in rows], (len(rows), *shape)) for name, shape in shapes.items()}
    return Sample(scenes, views, **columns | {name: columns[name].astype(bool) for name in ("visible", "calibrated")})


def _row(scene: Scene, view: View, person: Person, sighting: Sighting, body_joints: np.ndarray) -> dict[str, Any]:
    pixels, joints = _points(sighting.keypoints, 2), _points(person.keypoints3d, 3)
    visible = np.isfinite(pixels[:, 0])
    if sighting.keypoints and sighting.visible is not None:
        visible &= sighting.visible[SUPERSET.slots_in(sighting.keypoints.skeleton)]
    placed = person.absolute and bool(person.keypoints3d or (person.body and person.body.placed))

    def in_image(points: np.ndarray) -> np.ndarray:
        if view.camera and placed:
            return view.camera.project(points)
        return _scaled_onto((points @ view.camera.rotation.T if view.camera else points)[:, :2], pixels)

    return {
        "boxes": sighting.box,
        "pixels": pixels,
        "visible": visible,
        "joints": joints,
        "projected": in_image(joints),
        "calibrated": bool(view.camera and placed),
        "body_joints": body_joints,
        "body_projected": in_image(body_joints),
        "up": scene.up if len(scene.views) > 1 else np.full(3, np.nan),
    }


def _points(keypoints: Keypoints | None, axes: int) -> np.ndarray:
    if not keypoints:
        return np.full((len(SUPERSET), axes), np.nan)
    keypoints = keypoints.as_skeleton(SUPERSET)
    return np.where(keypoints.labelled[:, None], keypoints.points, np.nan)


def _body_joints(person: Person, truth: Truth | None) -> np.ndarray:
    joints = np.full((len(SUPERSET), 3), np.nan)
    if truth and (label := person.body):
        body, vertices = truth.body(label), truth.vertices(person)
        assert vertices is not None
        posed = body.pose(label.rotations.astype(np.float32), label.betas.astype(np.float32))
        joints[LIMBS] = (
            np.asarray(body.keypoints(posed, "superset"))[LIMBS] + vertices[0] - np.asarray(posed.vertices)[0]
        )
    return joints


def _scaled_onto(points: Float[np.ndarray, "24 2"], pixels: Float[np.ndarray, "24 2"]) -> np.ndarray:
    shared = np.isfinite(points[:, 0] + pixels[:, 0])
    if shared.sum() < _FEWEST_JOINTS:
        return np.full_like(pixels, np.nan)
    # The ratio of the spreads, which unlike least squares does not shrink when joints are mixed up.
    scale = np.linalg.norm(pixels[shared].std(0)) / max(float(np.linalg.norm(points[shared].std(0))), 1e-12)
    return (points - points[shared].mean(0)) * scale + pixels[shared].mean(0)
