"""3DPW: a Python 2 pickle for each sequence, with gendered bodies in a world frame and a moving camera."""

import io

import numpy as np

from hmr_core.scene import SceneKey
from tests.bodies import _Python2Pickler
from tests.datasets.layouts.stage import Stage, Written, named, pose_vector, save_image

_OPENPOSE = (
    *("nose", "neck", "right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow", "left_wrist"),
    *("right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle"),
    *("right_eye", "left_eye", "right_ear", "left_ear"),
)
SEQUENCES = {"downtown_arguing_00": ("male", "female"), "outdoors_fencing_01": ("female",)}


def write_3dpw(root, body, split="test", sequences=SEQUENCES, frames=3, invalid=(), gendered=None):
    """Writes sequences, given with their actors' genders. Every second one is upright, as from a phone.

    Args:
        invalid: The sequence, frame and actor of each `campose_valid` that is false. They stay in the returned scenes.
        gendered: The bodies by gender; by default `body` stands in for both.
    """
    stage, written = Stage(body), Written(root)
    for number, (name, genders) in enumerate(sequences.items()):
        size = (180, 320) if number % 2 else (320, 180)
        intrinsics = np.array([[290.0, 0, size[0] / 2], [0, 292, size[1] / 2], [0, 0, 1]])
        scenes = []
        for frame in range(frames):
            people = [
                stage.person(number + actor, 3 * actor + frame, 1.3 * actor - 0.5, -actor, (gendered or {}).get(g), g)
                for actor, g in enumerate(genders)
            ]
            cameras = {f"imageFiles/{name}/image_{frame:05d}.jpg": stage.camera(4 * frame, intrinsics, size)}
            scenes.append(stage.film(SceneKey("3dpw", "", name, frame), people, cameras))
            save_image(root / scenes[-1].views[0].source, scenes[-1].views[0].load())
        valid = [[(name, frame, actor) not in invalid for frame in range(frames)] for actor in range(len(genders))]
        stream = io.BytesIO()
        _Python2Pickler(stream, protocol=2).dump(_record(name, written.add(scenes), valid, gendered or {}, body))
        path = root / "sequenceFiles" / split / f"{name}.pkl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(stream.getvalue())
    return written


def _record(name, scenes, valid, gendered, body):
    actors = list(zip(*(scene.people for scene in scenes), strict=True))
    cameras = [scene.views[0].camera for scene in scenes]

    def joints(label):
        return np.ravel(gendered.get(label.gender, body).pose(label.rotations, label.betas, label.transl).joints)

    def detection(person):
        found = np.column_stack([named(person.sightings[0].keypoints, _OPENPOSE), np.full(18, 0.8)])
        found[-1] = 0  # an ear that the detector missed
        return found.T

    return {
        "sequence": name,
        "genders": [actor[0].body.gender[0] for actor in actors],
        "betas": [np.pad(actor[0].body.betas.astype(float), (0, 290 * n)) for n, actor in enumerate(actors)],
        "poses": [np.array([pose_vector(person.body) for person in actor]) for actor in actors],
        "trans": [np.array([person.body.transl for person in actor], float) for actor in actors],
        "jointPositions": [np.array([joints(person.body) for person in actor], float) for actor in actors],
        "poses2d": [np.array([detection(person) for person in actor]) for actor in actors],
        "campose_valid": [np.array(flags, float) for flags in valid],
        "cam_poses": np.array([[*np.column_stack([c.rotation, c.translation]), [0, 0, 0, 1]] for c in cameras]),
        "cam_intrinsics": cameras[0].intrinsics,
        "img_frame_ids": 2 * np.arange(len(scenes)),
        "texture_maps": [],
    }
