"""Scores for meshes from calibrated views: in the world's frame, with no alignment, as LMT's paper gives them."""

import collections
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hmr_core.data.poses import PosePrior
from hmr_core.data.synthetic import LEVELS, VERSION, SyntheticScenes
from hmr_core.data.truth import true_hints
from hmr_core.evaluation.benchmark import share
from hmr_core.evaluation.matching import match_one_to_one
from hmr_core.evaluation.metrics import angles, distances, procrustes
from hmr_core.scene import People, Scene
from hmr_core.subjects import Seen
from smpl_jax import BodyModel
from smpl_jax.rotations import matrix_from_rotvec
from smpl_jax.skeletons import COCO, H36M

_MATCH_METRES = 0.5
_PCK_THRESHOLDS = np.linspace(0, 0.15, 31)
_PELVIS = H36M.index("pelvis")
_MILLIMETRES = ("mpjpe", "pa_mpjpe", "pve", "points_before_fit", "points_after_fit", "mean_pose_mpjpe", "mean_pose_pve")
_WORDING = {
    "pve": ("MPVE", "Mean vertex error of the fitted mesh, in the world"),
    "mpjpe": ("MPJPE", "Mean joint error, in the world"),
    "mean_pose_mpjpe": ("Mean pose MPJPE", "Baseline: one pose, standing at the true pelvis"),
    "recall": ("Recall", f"People found, within {_MATCH_METRES:g} m"),
    "precision": ("Precision", "Meshes that are a person"),
}


class _HintedScenes:
    def __init__(self, scenes: SyntheticScenes, boxes: bool) -> None:
        self._scenes, self._boxes = scenes, boxes

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> Scene:
        scene = self._scenes[index]
        return dataclasses.replace(scene, hints=true_hints(scene)) if self._boxes else scene


class SyntheticRigBenchmark:
    """Generated people with held-out poses, each scene seen by a rig of its own.

    Args:
        boxes: Whether the predictor is told everyone's true boxes.
        indices: The vertices that its `People.points` stand for; None if they are Human3.6M's joints.
    """

    def __init__(
        self,
        body: BodyModel,
        level: str,
        count: int,
        seed: int = 0,
        *,
        views: int = 4,
        boxes: bool = False,
        indices: Int[np.ndarray, " points"] | None = None,
    ) -> None:
        self._source = SyntheticScenes(body, level, poses="held_out", seed=seed, count=count, views=views)
        self.scenes = _HintedScenes(self._source, boxes)
        self.title = f"Synthetic benchmark in {views} views, version {VERSION}, level {level}"
        self.subjects: Seen = {self._source.name: list(self._source.prior.subjects)}
        self.wording = _WORDING
        self._body, self._level, self._seed, self._views = body, level, seed, views
        self._boxes, self._indices = boxes, indices
        self._errors: dict[str, list[float]] = collections.defaultdict(list)
        self._people = self._detections = 0
        self._mean_pose = PosePrior.load("train").mean_pose

    def add(self, scene: Scene, people: People) -> None:
        truths = [person for person in scene.people if sum(map(bool, person.sightings)) > 1]
        true_keypoints = [person.keypoints3d.as_skeleton(COCO).points for person in truths if person.keypoints3d]
        gaps = distances(people.keypoints3d[:, None], np.reshape(true_keypoints, (-1, len(COCO), 3))).mean(-1)
        self._people += len(truths)
        self._detections += len(people)
        for row, column in zip(*match_one_to_one(np.nan_to_num(1 - gaps / _MATCH_METRES), 1e-9), strict=True):
            label = truths[column].body
            assert label
            pose = np.concatenate([people.global_orient[row], people.body_pose[row]]).reshape(-1, 3)
            offset = (people.transl[row] - label.transl).astype(np.float32)
            posed = _pose_three(
                self._body, label.rotations, label.betas, pose, people.betas[row], offset, self._mean_pose
            )
            points = None if people.points is None else people.points[row] - label.transl
            rotations, joints, vertices = jax.device_get(posed)
            for name, value in self._score(rotations, joints, vertices, points).items():
                self._errors[name].append(float(value.mean()))

    def _score(
        self, rotations: np.ndarray, joints: np.ndarray, vertices: np.ndarray, points: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        errors = distances(joints[1], joints[0])
        scores = {
            "mpjpe": errors,
            "pa_mpjpe": distances(procrustes(joints[1], joints[0]), joints[0]),
            "pve": distances(vertices[1], vertices[0]),
            "angle": np.degrees(angles(rotations[1], rotations[0])),
            "pck_matched": errors < _PCK_THRESHOLDS[-1],
            "auc": errors[:, None] < _PCK_THRESHOLDS,
            "mean_pose_mpjpe": distances(joints[2], joints[0]),
            "mean_pose_pve": distances(vertices[2], vertices[0]),
        }
        if points is not None:
            true, fitted, _ = joints if self._indices is None else vertices[:, self._indices]
            scores |= {"points_before_fit": distances(points, true), "points_after_fit": distances(fitted, true)}
        return scores

    def metrics(self) -> dict[str, float | None]:
        errors, matched = self._errors, len(self._errors["pve"])
        names = ("pve", "points_before_fit", "points_after_fit", "mpjpe", "pa_mpjpe", "angle", "pck_matched", "auc")
        means = {
            name: np.mean(errors[name]).item() * (1000 if name in _MILLIMETRES else 1) if errors[name] else None
            for name in (*names, "mean_pose_pve", "mean_pose_mpjpe")
        }
        return means | {
            "pve_over_mean_pose": sum(errors["pve"]) / sum(errors["mean_pose_pve"]) if matched else None,
            "recall": share(matched, self._people),
            "precision": share(matched, self._detections),
        }

    def protocol(self) -> dict[str, Any]:
        return {
            "benchmark": "synthetic",
            "version": VERSION,
            "level": self._level,
            "scenes_show": LEVELS[self._level].description,
            "scenes": len(self.scenes),
            "views": self._views,
            "seed": self._seed,
            "image_size": list(LEVELS[self._level].size),
            "pose_subjects": list(self._source.prior.subjects),
            "people": self._people,
            "detections": self._detections,
            "matched": len(self._errors["pve"]),
            "matching": f"one to one, with COCO's keypoints under {_MATCH_METRES:g} m from the truth on average",
            "ignored": "people whom fewer than two views show",
            "joints": "Human3.6M's 17, regressed from the fitted mesh and from the true one",
            "alignment": "none, except in PA-MPJPE; errors and baselines are averaged over matched people",
            "angle": "over all 24 joints, each relative to its parent",
            "mean_pose": "the training subjects' mean pose and the mean shape, upright, at the true pelvis",
            "hints": "the cameras and the up axis" + ("; each person's true boxes" if self._boxes else "; no labels"),
        }


@jax.jit
def _pose_three(
    body: BodyModel,
    true_rotations: Array,
    true_betas: Array,
    pose: Array,
    betas: Array,
    offset: Array,
    mean_pose: Array,
) -> tuple[Float[Array, "3 24 3 3"], Float[Array, "3 17 3"], Float[Array, "3 vertices 3"]]:
    """Returns rotations, joints and vertices of the truth, the prediction and the baseline, less the true `transl`."""
    rotations = jnp.stack([true_rotations, matrix_from_rotvec(pose), matrix_from_rotvec(mean_pose)])
    output = body.pose(rotations, jnp.zeros((3, body.num_betas)).at[0].set(true_betas).at[1].set(betas))
    joints = body.keypoints(output, "h36m")
    shifts = jnp.stack([jnp.zeros(3), offset, joints[0, _PELVIS] - joints[2, _PELVIS]])[:, None]
    return rotations, joints + shifts, output.vertices + shifts
