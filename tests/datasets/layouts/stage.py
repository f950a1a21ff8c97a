"""Synthetic people, filmed by cameras that a dataset's writer chooses. It shares nothing with the readers."""

import dataclasses
import functools
from pathlib import Path

import cv2
import numpy as np

from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.synthetic.outfits import Wardrobe
from hmr_core.geometry.camera import Camera
from hmr_core.render.rasteriser import rasterise
from hmr_core.scene import BodyLabel, Keypoints, Person, Scene, SceneKey, Sighting, View
from smpl_jax.skeletons import H36M, SUPERSET

# Each turns the stage's world, whose y axis points up, into a dataset's.
Y_UP = np.eye(3)
Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
Y_DOWN = np.diag([1.0, -1, -1])

_POSES = 12


@dataclasses.dataclass
class Written:
    """A dataset's root, and every scene in it as it truly is: the superset's keypoints, bodies and meshes in metres."""

    root: Path
    scenes: dict[SceneKey, Scene] = dataclasses.field(default_factory=dict)

    def add(self, scenes):
        self.scenes |= {scene.key: scene for scene in scenes}
        return scenes


class Stage:
    """Poses people after the synthetic scenes, in a world that `turn` takes from y up."""

    def __init__(self, body, turn=Y_UP):
        self.body, self.turn = body, turn

    def camera(self, bearing, intrinsics, size, distance=4.5, lens=None):
        """Returns a camera that looks at the middle of the floor from a bearing in degrees."""
        position = np.array([distance * np.sin(np.radians(bearing)), 1.5, distance * np.cos(np.radians(bearing))])
        level = Camera(np.array(intrinsics), size, lens=lens).looking_at(np.array([0.1, 1, 0]), position=position)
        return dataclasses.replace(level, rotation=level.rotation @ self.turn.T)

    def person(self, actor, pose, across=0.0, depth=0.0, body=None, gender="neutral", rise=0.0):
        """Returns a person without sightings. The number `actor` fixes the shape, and `pose` the pose."""
        body = body or self.body
        labels = _repertoire(self.body)
        betas, rotations = labels[actor % _POSES].betas, np.array(labels[pose % _POSES].rotations)
        rotations[0] = self.turn @ rotations[0]
        place = self.turn @ [across + 0.1 * np.sin(pose), 0.95 + rise, depth + 0.2 * np.cos(pose)]
        transl = (place - body.rest_joints(betas)[0]).astype(np.float32)
        posed = body.pose(rotations, betas, transl)
        points = np.array(body.keypoints(posed, "superset"), float)
        points[H36M.slots_in(SUPERSET)] = body.keypoints(posed, "h36m")
        return Person(
            (),
            Keypoints(SUPERSET, points, np.ones(len(SUPERSET), bool)),
            BodyLabel(body.fingerprint, betas, rotations, np.asarray(transl), gender),
            np.asarray(posed.vertices),
        )

    def film(self, key, people, cameras):
        """Returns the scene that cameras, by their images' names, see. Its background's shade tells its frame."""
        views = tuple(
            View(source, camera.size, functools.partial(self._render, people, camera, key.frame), camera)
            for source, camera in cameras.items()
        )
        seen = [dataclasses.replace(one, sightings=tuple(_sight(one, c) for c in cameras.values())) for one in people]
        return Scene(key, views, tuple(seen), tuple(self.turn[:, 1]))

    def _render(self, people, camera, frame):
        image = blank(camera.size, frame)
        if people:
            fragments = rasterise(np.stack([person.vertices for person in people]), self.body.faces, camera)
            fragments.paint(image, _outfit(self.body), self.turn[:, 1] - camera.rotation[2])
        return image


def blank(size, frame):
    return np.full((size[1], size[0], 3), 16 + 8 * (frame % 28), np.uint8)


def frame_shown(image):
    """Returns the number of the frame, below 28, that an image is of. Encoding takes a few levels off."""
    return round((image[:4, :4].mean() - 14) / 8)


def named(keypoints, names):
    """Returns points in a dataset's order. A name of None is a joint that no reader should use, and lies far off."""
    far = np.full(keypoints.points.shape[1], -7.0)
    return np.array([keypoints.points[SUPERSET.index(name)] if name else far for name in names])


def pose_vector(label):
    return np.concatenate([cv2.Rodrigues(rotation.astype(float))[0].ravel() for rotation in label.rotations])


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), image[..., ::-1])


def save_video(path, size, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v")), 25, size
    )
    for image in images:
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    writer.release()


def save_footage(root, video, scenes, view, stride, as_video):
    """Writes one camera's video, or else every `stride`-th of its frames as if they had been extracted."""
    views = [scene.views[view] for scene in scenes]
    if as_video:
        images = (blank(one.size, frame) if frame % stride else one.load() for frame, one in enumerate(views))
        save_video(root / video, views[0].size, images)
    else:
        for one in views[::stride]:
            save_image(root / one.source, one.load())


def _sight(person, camera):
    outline = camera.project(person.vertices[::5])
    box = np.concatenate([outline.min(0), outline.max(0)])
    pixels = Keypoints(SUPERSET, camera.project(person.keypoints3d.points), person.keypoints3d.labelled)
    return Sighting(box, float(np.prod(box[2:] - box[:2])), pixels)


@functools.cache
def _repertoire(body):
    scenes = SyntheticScenes(body, "solo", size=(64, 64))
    return [scenes[index].people[0].body for index in range(_POSES)]


@functools.cache
def _outfit(body):
    return Wardrobe(body).fixed
