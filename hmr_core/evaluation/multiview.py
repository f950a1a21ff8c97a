"""Generated scenes from calibrated views, scored in the world's frame with no alignment, as LMT's paper scores."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Int

from hmr_core.data.synthetic import VERSION, SyntheticScenes
from hmr_core.evaluation.batch import Batch
from hmr_core.evaluation.bodies import BodyMaker, Contents
from hmr_core.evaluation.joints import ALL
from hmr_core.evaluation.ledger import Errors, Score, measured_mean
from hmr_core.evaluation.matching import MAX_METRES, MISSED, in_world
from hmr_core.evaluation.meshes import Columns, MeshBenchmark
from hmr_core.evaluation.metrics import auc
from hmr_core.evaluation.scenes import HintedScenes
from hmr_core.evaluation.synthetic import describe_scenes
from hmr_core.evaluation.wording import FROM_A_RIG
from smpl_jax import BodyModel

AUC_MILLIMETRES = np.linspace(0, 150, 31)
ONE_TO_ONE = f"one to one, with COCO's keypoints under {MAX_METRES:g} m from the truth on average"
ANGLE = "over all 24 joints, each relative to its parent"
MEAN_POSE = "the training subjects' mean pose and the mean shape, upright, at the true pelvis"


class SyntheticRigBenchmark(MeshBenchmark):
    """Generated people with held-out poses, each scene seen by a rig of its own.

    Args:
        boxes: Whether the predictor is told everyone's true boxes.
        indices: The vertices that its `People.points` stand for; None if they are Human3.6M's joints.
        contents: For predictions that hold less than this body's parameters.
    """

    joints = ALL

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
        contents: Contents | None = None,
    ) -> None:
        self._source = scenes = SyntheticScenes(body, level, poses="held_out", seed=seed, count=count, views=views)
        options = {"benchmark": "synthetic", "version": VERSION, "level": level, "scenes": count, "seed": seed}
        super().__init__(
            f"Synthetic benchmark in {views} views, version {VERSION}, level {level}",
            HintedScenes(scenes) if boxes else scenes,
            {scenes.name: list(scenes.prior.subjects)},
            options | {"views": views, "boxes": "dataset" if boxes else "found"},
            BodyMaker(dataclasses.replace(contents or Contents(body, indices=indices), rig=True), "joints", body=body),
        )
        self.wording |= FROM_A_RIG

    def protocol(self) -> dict[str, Any]:
        meshes = "regressed from the fitted mesh and from the true one"
        return {
            **describe_scenes(self.options, self._source),
            **self._counts(),
            "matching": ONE_TO_ONE,
            "ignored": "people whom fewer than two views show",
            "joints": f"Human3.6M's 17, {meshes if self.contents.body else f'from {self.contents.regressor()}'}",
            "alignment": "none, except in PA-MPJPE; errors and baselines are averaged over matched people",
            "angle": ANGLE,
            "mean_pose": MEAN_POSE,
            "hints": rig_hints(self.options),
        }

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        match = batch.match(in_world)
        people, scenes = self._from_a_rig(batch, match[None], meshes=True, angles=True)
        baseline = batch.vertex_errors(np.where(match == MISSED, MISSED, 0), relative=True, found=self._upright)
        return people | {"mean_pose_pve": baseline}, scenes

    def _scores(self, errors: Errors) -> dict[str, Score]:
        people = errors.people
        return {
            **{name: errors.mean(people[name]) for name in ("pve", "points_before_fit", "points_after_fit")},
            "mpjpe": self._mpjpe(errors),
            "pa_mpjpe": errors.mean(people["pa_mpjpe"]),
            "angle": errors.mean(measured_mean(people["angles"])),
            "pck_matched": self._pck(errors),
            "auc": errors.mean(auc(people["joints"], AUC_MILLIMETRES)),
            **{name: errors.mean(people[name]) for name in ("mean_pose_pve", "mean_pose_mpjpe")},
            "pve_over_mean_pose": errors.ratio(*(errors.per_scene(people[name]) for name in ("pve", "mean_pose_pve"))),
            **self._detection(errors),
        }


def rig_hints(options: dict[str, Any]) -> str:
    boxes = {"dataset": "; each person's true boxes", "found": "; no labels"}
    return "the cameras and the up axis" + boxes.get(options["boxes"], "; the file does not say what else")
