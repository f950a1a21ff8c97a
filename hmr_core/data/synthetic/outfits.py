"""Vertex colours for clothes, hair and a face. Regions follow the skeleton, so they suit any vertex order."""

import numpy as np
from jaxtyping import Float

from smpl_jax import BodyModel
from smpl_jax.skeletons import COCO, SMPL

# The joints that move each region; the same on both sides.
_REGIONS = {
    "hips": ("pelvis",),
    "chest": ("spine1", "spine2", "spine3", "collar"),
    "upper_arm": ("shoulder",),
    "forearm": ("elbow",),
    "hand": ("wrist", "hand"),
    "thigh": ("hip",),
    "shin": ("knee",),
    "shoe": ("ankle", "foot"),
    "face": ("neck", "head"),
    "hair": (),
    "eye": (),
}
_INDEX = {name: index for index, name in enumerate(_REGIONS)}

# Left and right for limbs; front and back for the trunk and head.
_FIXED = {
    "hips": ((150, 150, 150), (110, 60, 20)),
    "chest": ((255, 255, 255), (35, 35, 35)),
    "upper_arm": ((255, 20, 20), (20, 60, 255)),
    "forearm": ((255, 235, 0), (0, 245, 255)),
    "hand": ((255, 160, 130), (150, 190, 255)),
    "thigh": ((255, 0, 220), (0, 200, 40)),
    "shin": ((255, 130, 0), (130, 30, 255)),
    "shoe": ((140, 0, 30), (0, 100, 110)),
    "face": ((255, 205, 160), (255, 205, 160)),
    "hair": ((70, 35, 10), (70, 35, 10)),
    "eye": ((20, 20, 20), (20, 20, 20)),
}
_SKIN = np.array([(255, 219, 190), (80, 50, 35)])
_HAIR = np.array([(15, 12, 10), (190, 150, 90)])


class Wardrobe:
    """Dresses one body."""

    def __init__(self, body: BodyModel) -> None:
        rest = body()
        vertices, joints = np.asarray(rest.vertices), np.asarray(rest.joints)
        eyes = np.asarray(body.keypoints(rest, "coco"))[[COCO.index("left_eye"), COCO.index("right_eye")]]
        region_of = {joint: _INDEX[region] for region, members in _REGIONS.items() for joint in members}
        joint_regions = np.array([region_of[name.split("_")[-1]] for name in SMPL.joints])
        region = joint_regions[np.asarray(body.skinning_weights).argmax(1)]

        _, above_eyes, before_eyes = (vertices - eyes.mean(0)).T
        on_head = region == _INDEX["face"]
        region[on_head & ((above_eyes > 0.05) | ((before_eyes < -0.09) & (above_eyes > -0.07)))] = _INDEX["hair"]
        region[np.linalg.norm(vertices[:, None] - eyes, axis=-1).min(1) < 0.016] = _INDEX["eye"]
        self._region = region

        on_trunk = region <= _INDEX["chest"]
        is_back = vertices[:, 2] < vertices[on_trunk, 2].mean()
        second = np.where(on_trunk, is_back, vertices[:, 0] < joints[0, 0])
        self.fixed = np.array([_FIXED[name] for name in _REGIONS], np.float32)[region, second.astype(int)]

    def random(self, rng: np.random.Generator) -> Float[np.ndarray, "vertices 3"]:
        """Returns a top, trousers and shoes of any colour and length, alike left and right, front and back."""
        grey, vivid = rng.uniform(10, 255, (3, 1)), rng.uniform(0, 255, (3, 3))
        top, trousers, shoes = grey + rng.random((3, 1)) * (vivid - grey)
        skin, hair = (ends[0] + rng.random() ** 2 * (ends[1] - ends[0]) for ends in (_SKIN, _HAIR))
        sleeves, legs = rng.random(2)
        colours = {
            "hips": trousers,
            "chest": top,
            "upper_arm": top if sleeves > 0.15 else skin,
            "forearm": top if sleeves > 0.55 else skin,
            "hand": skin,
            "thigh": trousers,
            "shin": trousers if legs > 0.3 else skin,
            "shoe": shoes,
            "face": skin,
            "hair": hair,
            "eye": 0.3 * skin,
        }
        return np.array([colours[name] for name in _REGIONS], np.float32).take(self._region, axis=0)
