"""Predictors whose every mistake is known, for the scenes that a dataset's writer returns."""

import dataclasses
import zlib

import numpy as np
from scipy.spatial.transform import Rotation

from hmr_core import Camera, People
from hmr_core.geometry.camera import project

FIELDS = (
    "score",
    "betas",
    "global_orient",
    "body_pose",
    "transl",
    "keypoints3d",
    "keypoints2d",
    "intrinsics",
    "points",
)
SHAPES = ((), (10,), (3,), (69,), (3,), (17, 3), (17, 2), (3, 3), (17, 3))


@dataclasses.dataclass
class Guess:
    """A prediction, with its mesh and joints. `of` is the number of the person whom it properly finds, if any."""

    of: int | None
    fields: dict
    rotations: np.ndarray
    joints: np.ndarray
    vertices: np.ndarray


def guess(body, person, camera, of, rng=None, noise=0.0, shift=(0, 0, 0), score=1.0):
    """Returns a person in a camera's frame, or the world's, with each joint turned by some `noise` in radians."""
    label = person.body
    rotations, place = np.array(label.rotations, float), body.rest_joints(label.betas)[0] + label.transl
    if camera:
        rotations[0], place = camera.rotation @ rotations[0], camera.from_world(np.array(place))
    if noise:
        rotations = rotations @ Rotation.from_rotvec(rng.normal(0, noise, (24, 3))).as_matrix()
    transl = np.array(place - body.rest_joints(label.betas)[0]) + shift
    posed = body.pose(rotations.astype(np.float32), label.betas, transl.astype(np.float32))
    pose, joints = Rotation.from_matrix(rotations).as_rotvec().ravel(), np.array(body.keypoints(posed, "h36m"), float)
    fields = {"score": score, "betas": label.betas, "global_orient": pose[:3], "body_pose": pose[3:], "transl": transl}
    fields["keypoints3d"] = keypoints = np.array(body.keypoints(posed, "coco"), float)
    if camera:
        fields |= {"keypoints2d": project(keypoints, camera.intrinsics), "intrinsics": camera.intrinsics}
    else:
        fields["points"] = joints + np.array([0, 0.01, 0])
    return Guess(of, fields, rotations, joints, np.array(posed.vertices, float))


def perfect(body, scene, view):
    return [guess(body, person, view and view.camera, number) for number, person in enumerate(scene.people)]


def flawed(body, scene, view):
    """Errors everywhere. By turns: the last person missed, a worse duplicate, and a better pose in the wrong place."""
    camera, first, rng = view.camera, scene.people[0], np.random.default_rng(zlib.crc32(view.source.encode()))
    found = [guess(body, one, camera, n, rng, 0.07, (0, 0, 0.1)) for n, one in enumerate(scene.people)]
    for own, person in zip(found, scene.people, strict=True):
        own.fields["keypoints2d"] = guess(body, person, camera, None).fields["keypoints2d"]
    turn = turn_of(view)
    if turn == 0:
        return found[:-1]
    if turn == 1:
        return [*found, guess(body, first, camera, None, rng, 0.15, (0.1, 0, 0), score=0.5)]
    return [guess(body, first, camera, None, rng, 0.01, (6, 0, 0), score=0.6), *found]


def turn_of(view):
    return zlib.crc32(view.source.encode()) % 3


class Oracle:
    """A Predictor. `rule` is given the true scene and its view, or None for a rig."""

    def __init__(self, body, scenes, rule=perfect, rig=False):
        self.body, self._rule, self._rig, self._guesses, self.calls = body, rule, rig, {}, 0
        self._truth = {view.source: (scene, view) for scene in scenes for view in scene.views}

    def guesses(self, source):
        if source not in self._guesses:
            scene, view = self._truth[source]
            self._guesses[source] = self._rule(self.body, scene, None if self._rig else view)
        return self._guesses[source]

    def predict(self, scenes):
        self.calls += len(scenes)
        assert not any(scene.people for scene in scenes)
        return [self.people(scene.views[0].source) for scene in scenes]

    def people(self, source):
        rows = [own.fields for own in self.guesses(source)]
        absent = ("keypoints2d", "intrinsics") if self._rig else ("points",)
        columns = {
            name: np.reshape([row[name] for row in rows], (-1, *shape))
            for name, shape in zip(FIELDS, SHAPES, strict=True)
            if name not in absent
        }
        return People(np.full(len(rows), source), np.zeros(len(rows), int), np.arange(len(rows)), **columns)

    def describe(self):
        return {"method": "oracle", "weights": "none", "trained_on": {}}

    def assumed_camera(self, size):
        return Camera.from_focal(max(size), size)


def scored(benchmark, oracle, order=None):
    for index in range(len(benchmark.scenes)) if order is None else order:
        scene = benchmark.scenes[index]
        benchmark.add(scene, oracle.predict([scene.without_labels()])[0])
    return benchmark.metrics()
