"""The true and the predicted people of many scenes, as arrays in the frame that they are compared in."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

import smpl_jax
from hmr_core.bodies import OPEN
from hmr_core.data.datasets import Locations
from hmr_core.data.poses import PosePrior
from hmr_core.data.truth import Truth
from hmr_core.evaluation.joints import PELVIS, from_coco, from_limbs, from_skeleton, labelled_points
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.geometry.camera import Camera
from hmr_core.scene import Person
from smpl_jax import BodyModel
from smpl_jax.skeletons import H36M, SMPL

SKELETON = "smpl_joints"
"""The extra column in which a dataset stores the kinematic joints of its bodies."""
Labels = Literal["nothing", "meshes", "joints", "skeleton"]


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """What a method's predictions hold. Ours hold everything, and another system's file may hold less.

    Attributes:
        body: The one that the parameters belong to; None without parameters.
        joints: The field that the scored joints come from.
        placed: Whether positions are absolute.
        pixels: Whether they can be found in the image.
        indices: The vertices that `People.points` stand for; None if they are Human3.6M's joints.
        rig: Whether they are in a rig's world, and not in one camera's frame.
        ranked: Whether they have scores.
    """

    body: BodyModel | None
    joints: Literal["parameters", "points", "keypoints3d", "none"] = "parameters"
    placed: bool = True
    pixels: bool = True
    indices: Int[np.ndarray, " points"] | None = None
    rig: bool = False
    ranked: bool = True

    def regressor(self) -> str:
        """Words where the predicted joints come from."""
        if not self.body:
            limbs = "the file's keypoints3d: the 12 limb joints alone, about the middle of the hips"
            return "the file's points" if self.joints == "points" else limbs
        if self.body.fingerprint.is_open:
            return "the open body's own regressor"
        return "J_regressor_h36m" if "h36m" in self.body.supplied_regressors else "an estimate of J_regressor_h36m"


@dataclasses.dataclass(frozen=True, eq=False)
class Bodies:
    """People in metres, with NaN for whatever is not known.

    Attributes:
        joints: The ones that are scored.
        pelvis: The mesh's own, which a dataset's labelled one need not be.
        poser: Each one's place in the list of posers; -1 without a mesh.
    """

    joints: Float[np.ndarray, "people 17 3"]
    rotations: Float[np.ndarray, "people 24 3 3"]
    betas: Float[np.ndarray, "people betas"]
    transl: Float[np.ndarray, "people 3"]
    pelvis: Float[np.ndarray, "people 3"]
    poser: Int[np.ndarray, " people"]

    def pose(self, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        return self.rotations[rows], self.betas[rows]


class BodyMaker:
    """Turns labels and predictions into `Bodies`.

    Args:
        labels: What labelled bodies are posed for: "nothing", their "meshes" alone, or their "joints" too. With
            "skeleton" none is posed, and kinematic joints are compared with those that the dataset stores.
        locations: Of the licensed bodies that labels state.
        body: Poses the labels that suit it and the baselines, if the predictions have no body. By default the open one.
    """

    def __init__(
        self,
        contents: Contents,
        labels: Labels,
        locations: Locations | None = None,
        body: BodyModel | None = None,
    ) -> None:
        self.contents, self._labels = contents, labels
        body = contents.body or body or smpl_jax.load(OPEN)
        self.truth, self.posers = Truth(body, locations), [Poser(body)]
        self._poser_of: dict[tuple[smpl_jax.Fingerprint | None, str], int] = {}

    def predicted(self, columns: dict[str, np.ndarray]) -> Bodies:
        rotations, betas = rotations_of(columns["global_orient"], columns["body_pose"]), columns["betas"]
        transl = columns["transl"].astype(float) if self.contents.placed else np.zeros((len(betas), 3))
        if self.contents.joints == "parameters":
            joints = self._joints(rotations, betas) + transl[:, None]
        else:
            joints = columns["points"] if self.contents.joints == "points" else from_coco(columns["keypoints3d"])
        poser = np.full(len(betas), 0 if self.contents.body else -1)
        return Bodies(joints.astype(float), rotations, betas, transl, joints[:, PELVIS], poser)

    def true(self, people: Sequence[Person], cameras: Sequence[Camera | None]) -> Bodies:
        """Returns each person in the frame of their camera, or as they are labelled where that is None."""
        turns = np.reshape([camera.rotation if camera else np.eye(3) for camera in cameras], (-1, 3, 3))
        origins = np.reshape([camera.translation if camera else np.zeros(3) for camera in cameras], (-1, 1, 3))
        given = np.reshape([labelled_points(person.keypoints3d, H36M, 3) for person in people], (-1, len(H36M), 3))
        if self._labels == "skeleton":
            given = from_skeleton(np.reshape([person.extra[SKELETON] for person in people], (-1, len(SMPL), 3)))
        joints = given @ turns.mT + origins
        rotations, betas, stated, poser = self._parameters(people)
        rotations[:, 0] = turns @ rotations[:, 0]
        transl, pelvis = np.full((2, len(people), 3), np.nan)
        for number in np.unique(poser[poser >= 0]):
            rows = poser == number
            regressed, kinematic = self.posers[number].keypoints("h36m", (rotations[rows], betas[rows]))
            pivot = kinematic[:, 0]
            moved = ((pivot + stated[rows])[:, None] @ turns[rows].mT + origins[rows])[:, 0] - pivot
            at_the_pelvis = np.nan_to_num(joints[rows, PELVIS]) - regressed[:, PELVIS]
            transl[rows] = np.where(np.isnan(moved), at_the_pelvis, moved)
            pelvis[rows] = regressed[:, PELVIS] + transl[rows]
            if self._labels == "joints":
                joints[rows] = regressed + transl[rows, None]
        joints = from_limbs(joints) if self.contents.joints == "keypoints3d" else joints
        return Bodies(joints, rotations, betas, transl, pelvis, poser)

    def mean_pose(self, root: Float[np.ndarray, "3 3"] | None = None) -> Bodies:
        """Returns the baseline, with its pelvis at the origin: the training subjects' mean pose and the mean shape."""
        rotvecs = PosePrior.load("train").mean_pose.reshape(1, -1)
        rotations, betas = rotations_of(rotvecs[:, :3], rotvecs[:, 3:]), np.zeros((1, 1))
        if root is not None:
            rotations[:, 0] = root
        joints = self._joints(rotations, betas)
        joints = from_limbs(joints) if self.contents.joints == "keypoints3d" else joints
        transl = -joints[:, PELVIS]
        return Bodies(joints + transl[:, None], rotations, betas, transl, np.zeros((1, 3)), np.zeros(1, int))

    def _joints(self, rotations: np.ndarray, betas: np.ndarray) -> np.ndarray:
        regressed, kinematic = self.posers[0].keypoints("h36m", (rotations, betas))
        return from_skeleton(kinematic) if self._labels == "skeleton" else regressed

    def _parameters(self, people: Sequence[Person]) -> tuple[np.ndarray, ...]:
        """Returns the labels' rotations, betas and translations, and who poses each."""
        count, width = len(people), max((len(person.body.betas) for person in people if person.body), default=1)
        rotations, transl = np.full((count, len(SMPL), 3, 3), np.nan), np.full((count, 3), np.nan)
        betas, poser = np.zeros((count, width)), np.full(count, -1)
        for row, person in enumerate(people):
            if not (label := person.body):
                continue
            rotations[row], betas[row, : len(label.betas)] = label.rotations, label.betas
            transl[row] = label.transl if label.placed else np.nan
            if self._labels in ("meshes", "joints"):
                kind = label.fingerprint, label.gender
                if kind not in self._poser_of:
                    body = self.truth.body(label)
                    own = label.suits(self.posers[0].body.fingerprint)
                    self._poser_of[kind] = 0 if own else len(self.posers)
                    self.posers += [] if own else [Poser(body)]
                poser[row] = self._poser_of[kind]
        return rotations, betas, transl, poser
