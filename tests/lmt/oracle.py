"""A single-view method that is always right about some synthetic scenes."""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from smpl_jax import frames
from smpl_jax.skeletons import COCO
from tests.people import people_at


@dataclasses.dataclass
class Oracle:
    body: object
    scenes: object
    seen: dict = dataclasses.field(default_factory=dict)

    def predict(self, scenes):
        return [self._people(self.scenes[scene.key.frame].people[0], *scene.views) for scene in scenes]

    def describe(self):
        return {"method": "oracle", "weights": "none", "trained_on": self.seen}

    def _people(self, person, view):
        camera, label = view.camera, person.body
        pose = Rotation.from_matrix(label.rotations).as_rotvec().ravel()
        params = {"betas": label.betas, "global_orient": pose[:3], "body_pose": pose[3:], "transl": label.transl}
        params = frames.transformed(self.body, params, camera.rotation, camera.translation)
        keypoints = person.keypoints3d.as_skeleton(COCO).points
        fields = params | {"keypoints3d": camera.from_world(keypoints), "vertices": camera.from_world(person.vertices)}
        fields |= {"source": view.source}
        return people_at(
            camera.project(keypoints), [1.0], **{name: np.array([value]) for name, value in fields.items()}
        )
