"""Generated scenes with poses of subjects that training never samples, scored in 3D."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmr_core.data.poses import PosePrior
from hmr_core.data.synthetic import LEVELS, VERSION, SyntheticScenes
from hmr_core.data.synthetic.generator import MIN_VISIBLE_SHARE
from hmr_core.evaluation.average_precision import AveragePrecision
from hmr_core.evaluation.benchmark import share
from hmr_core.evaluation.matching import match_one_to_one, similarities
from hmr_core.evaluation.metrics import distances, procrustes
from hmr_core.scene import People, Scene
from smpl_jax import BodyModel
from smpl_jax.rotations import matrix_from_rotvec
from smpl_jax.skeletons import H36M

_MIN_SIMILARITY = 0.5
_PCK_METRES = 0.15
_SCORED = [index for index, joint in enumerate(H36M.joints) if joint not in ("pelvis", "spine", "jaw")]
_FACING_CAMERA = np.diag([1.0, -1.0, -1.0])


class SyntheticBenchmark:
    """Detection and mesh errors on a fixed list of scenes."""

    def __init__(self, body: BodyModel, level: str, count: int, seed: int = 0) -> None:
        self.scenes = SyntheticScenes(body, level, poses="held_out", seed=seed, count=count)
        self.title = f"Synthetic benchmark, version {VERSION}, level {level}"
        self.subjects = {self.scenes.name: list(self.scenes.prior.subjects)}
        self.wording: dict[str, tuple[str, str]] = {}
        self._body, self._level, self._seed = body, level, seed
        self._precision = AveragePrecision()
        self._errors: dict[str, list[float]] = collections.defaultdict(list)
        self._people = self._detections = 0
        self._mean_pose = PosePrior.load("train").mean_pose

    def add(self, scene: Scene, people: People) -> None:
        view, truths = scene.views[0], scene.sighted(0)
        self._precision.add(scene, people)
        rows, columns = match_one_to_one(similarities(people.pixels, [seen for _, seen in truths]), _MIN_SIMILARITY)
        unmatched = np.delete(people.pixels, rows, axis=0)
        excused, _ = match_one_to_one(similarities(unmatched, view.ignore), _MIN_SIMILARITY)
        self._people += len(truths)
        self._detections += len(people) - len(excused)
        for row, column in zip(rows, columns, strict=True):
            label = truths[column][0].body
            assert label and view.camera
            rotations = np.concatenate([view.camera.rotation @ label.rotations[:1], label.rotations[1:]])
            pose = np.concatenate([people.global_orient[row], people.body_pose[row]]).reshape(-1, 3)
            posed = _pose_four(self._body, rotations, label.betas, pose, people.betas[row], self._mean_pose)
            (true, predicted, mean, oriented), vertex_error = jax.device_get(posed)
            errors = distances(predicted, true)
            for name, value in {
                "mpjpe": errors,
                "pa_mpjpe": distances(procrustes(predicted, true), true),
                "pve": vertex_error,
                "mean_pose_mpjpe": distances(mean, true),
                "oriented_mean_pose_mpjpe": distances(oriented, true),
            }.items():
                self._errors[name].append(1000 * float(value.mean()))
            self._errors["pck"].append(float((errors < _PCK_METRES).mean()))

    def metrics(self) -> dict[str, float | None]:
        errors, matched, precision = self._errors, len(self._errors["pck"]), self._precision.metrics()
        names = ("mpjpe", "mean_pose_mpjpe", "oriented_mean_pose_mpjpe", "pa_mpjpe", "pve")
        return {
            "recall": share(matched, self._people),
            "precision": share(matched, self._detections),
            **{name: sum(errors[name]) / matched if matched else None for name in names},
            "mpjpe_over_mean_pose": sum(errors["mpjpe"]) / sum(errors["mean_pose_mpjpe"]) if matched else None,
            "pck_matched": sum(errors["pck"]) / matched if matched else None,
            "pck_all": share(sum(errors["pck"]), self._people),
            "ap": precision["ap"],
            "ap50": precision["ap50"],
        }

    def protocol(self) -> dict[str, Any]:
        supplied = "h36m" in self._body.supplied_regressors and not self._body.fingerprint.is_open
        return {
            "benchmark": "synthetic",
            "version": VERSION,
            "level": self._level,
            "scenes_show": LEVELS[self._level].description,
            "scenes": len(self.scenes),
            "seed": self._seed,
            "image_size": list(LEVELS[self._level].size),
            "pose_subjects": list(self.scenes.prior.subjects),
            "people": self._people,
            "detections": self._detections,
            "matched": len(self._errors["pck"]),
            "matching": f"one to one at OKS {_MIN_SIMILARITY} or more, by COCO's 17 keypoints and silhouette area",
            "ignored": f"people who show under {MIN_VISIBLE_SHARE:.0%} of their silhouette, and detections of them",
            "joints": "the 14 of Human3.6M's protocol, from "
            + ("J_regressor_h36m" if supplied else "the body's superset"),
            "root": "the regressed pelvis; 3D errors and baselines are averaged over matched people",
            "mean_pose": "the training subjects' mean pose and the mean shape, upright and facing the camera",
            "hints": "the camera's intrinsics",
        }


@jax.jit
def _pose_four(
    body: BodyModel, true_rotations: Array, true_betas: Array, pose: Array, betas: Array, mean_pose: Array
) -> tuple[Float[Array, "4 14 3"], Float[Array, " vertices"]]:
    """Returns root-relative joints of the truth, the prediction and both baselines, and the vertices' errors."""
    mean = matrix_from_rotvec(mean_pose)
    baselines = [mean.at[0].set(root) for root in (_FACING_CAMERA, true_rotations[0])]
    shapes = jnp.zeros((4, body.num_betas)).at[0].set(true_betas).at[1, : len(betas)].set(betas)
    output = body.pose(jnp.stack([true_rotations, matrix_from_rotvec(pose), *baselines]), shapes)
    joints = body.keypoints(output, "h36m")
    root = joints[:, :1]
    vertices = output.vertices - root
    return (joints - root)[:, _SCORED], jnp.linalg.norm(vertices[1] - vertices[0], axis=-1)
