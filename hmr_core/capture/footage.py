"""A rig's frames as what matching and networks take: detections in order, and scenes."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from hmr_core.capture import anatomy
from hmr_core.capture.fitters import selected
from hmr_core.capture.matching import Found, find_people
from hmr_core.capture.vertical import estimate_up
from hmr_core.geometry.affine import Image
from hmr_core.geometry.camera import Camera
from hmr_core.io.journal import Columns
from hmr_core.scene import Hint, People, Predictor, Scene, SceneKey, View

Seen = Mapping[str, Float[np.ndarray, "people 17 3"]]
"""One frame's detections, by camera. A camera may be absent."""

_UP_FRAMES = 64


def match(cameras: Mapping[str, Camera], seen: Seen) -> list[Found]:
    """Finds one frame's people, with a view for each of the `cameras`."""
    return find_people(list(cameras.values()), [seen.get(name, np.zeros((0, 17, 3))) for name in cameras])


def up_of(cameras: Mapping[str, Camera], detections: Mapping[int, Seen]) -> Float[np.ndarray, " 3"]:
    """Estimates the up axis from the cameras, and from the people in frames spread over the take."""
    frames = [frame for frame in sorted(detections) if any(map(len, detections[frame].values()))]
    sample = frames[:: len(frames) // _UP_FRAMES + 1]
    people = [found.keypoints3d for frame in sample for found in match(cameras, detections[frame])]
    return estimate_up(list(cameras.values()), np.reshape(people, (-1, 17, 3)))


def scene_of(key: SceneKey, cameras: Mapping[str, Camera], images: Mapping[str, Image], up: np.ndarray) -> Scene:
    """Returns a frame with a view, named after its camera, for each camera that has an image of it."""
    views = tuple(View.of(images[name], name, camera) for name, camera in cameras.items() if name in images)
    return Scene(key, views, up=tuple(up.tolist()))


def predict_scenes(
    predictor: Predictor, jobs: Sequence[tuple[Scene, Sequence[Found] | None]], names: Sequence[str]
) -> list[People]:
    """Runs a multi-view network, and returns each scene's people without their meshes.

    Args:
        predictor: The network.
        jobs: Scenes from `scene_of`, with at least two views, and the people to predict in each, with a view for each
            of the `names`. None leaves finding them to the network.
        names: All the rig's cameras. `observed` gets a view for each, whichever a frame lacks.
    """
    views = [[names.index(view.source) for view in scene.views] for scene, _ in jobs]
    scenes = [_hinted(scene, found, own) for (scene, found), own in zip(jobs, views, strict=True)]
    predicted = zip(predictor.predict(scenes) if scenes else [], jobs, views, strict=True)
    return [_with_observed(people, found, own, len(names)) for people, (_, found), own in predicted]


def as_columns(found: Sequence[Found]) -> Columns:
    """Returns matched people as a journal holds them."""
    rows = [vars(person) | vars(person.hint) for person in found]
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ()) if name != "hint"}


def as_found(columns: Columns) -> list[Found]:
    """Undoes `as_columns`."""
    names = ("observed", "keypoints3d", "score", "boxes", "pelvis", "trust")
    return [
        Found(observed, keypoints3d, float(score), Hint(boxes, pelvis), trust)
        for observed, keypoints3d, score, boxes, pelvis, trust in zip(*(columns[name] for name in names), strict=True)
    ]


def _hinted(scene: Scene, found: Sequence[Found] | None, views: list[int]) -> Scene:
    if found is None:
        return scene
    up = np.array(scene.up)
    hints = tuple(Hint(person.hint.boxes[views], anatomy.pelvis(person.keypoints3d, up)) for person in found)
    return dataclasses.replace(scene, hints=hints)


def _with_observed(people: People, found: Sequence[Found] | None, views: list[int], cameras: int) -> People:
    observed = np.zeros((len(people), cameras, 17, 3), np.float32)
    if found is not None:
        observed[:] = np.reshape([person.observed for person in found], observed.shape)
        people = dataclasses.replace(people, score=np.array([person.score for person in found], np.float32))
    elif people.observed is not None:
        observed[:, views] = people.observed
    finite = np.isfinite(people.keypoints3d).all((1, 2))
    return selected(dataclasses.replace(people, observed=observed, vertices=None), finite)
