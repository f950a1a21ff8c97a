"""Human3.6M and MPI-INF-3DHP from calibrated views, as Learnable Human Mesh Triangulation scores them."""

from typing import Any, ClassVar

import numpy as np

from hmr_core.data.datasets.body_labels import FITTED
from hmr_core.data.truth import missing_bodies
from hmr_core.evaluation import papers
from hmr_core.evaluation.batch import Batch
from hmr_core.evaluation.bodies import Contents, Labels
from hmr_core.evaluation.joints import ALL
from hmr_core.evaluation.ledger import Errors, Score, measured_mean
from hmr_core.evaluation.matching import in_world, nearest_in_world
from hmr_core.evaluation.meshes import Columns
from hmr_core.evaluation.metrics import auc
from hmr_core.evaluation.multiview import ANGLE, AUC_MILLIMETRES, MEAN_POSE, ONE_TO_ONE, rig_hints
from hmr_core.evaluation.papers import Difference, Quotes
from hmr_core.evaluation.published import PublishedBenchmark
from hmr_core.evaluation.scenes import HintedScenes
from hmr_core.evaluation.wording import FROM_A_RIG, STRICT
from hmr_core.scene import Scene, SceneSource
from smpl_jax.errors import InputError

_OF_JOINTS = ("mpjpe", "mpjpe_relative", "pa_mpjpe")
_OF_BODIES = ("pve", "points_before_fit", "points_after_fit", "angle")


class RigBenchmark(PublishedBenchmark):
    """All of a scene's views together, in the world's frame."""

    joints = ALL
    _has_bodies = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not self.dataset.offer.on_rig:
            raise InputError(f"These options leave {self.name} no scene with two calibrated views. Change --option.")
        self.wording |= FROM_A_RIG
        if self.contents.indices is None:
            self.wording["points_before_fit"] = (
                "MPJPE before fitting",
                "Error of the joints that the network predicts",
            )

    def source_of(self, scene: Scene) -> tuple[str, int]:
        return f"{scene.key.subject}/{scene.key.sequence}", scene.key.frame

    def quotes(self) -> Quotes | None:
        table, told = super().quotes(), self._request.boxes == "dataset"
        boxes = Difference("The paper's networks are given the dataset's boxes, and this run is not known to be")
        return table and (table if told else table.unless(boxes))

    def _show(self) -> SceneSource:
        return HintedScenes(self.dataset) if self._request.boxes == "dataset" else self.dataset

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        match = np.stack([batch.match(nearest_in_world), batch.match(in_world)])
        return self._from_a_rig(batch, match, meshes=self._has_bodies and not self._no_meshes, angles=self._has_bodies)

    def _score(self, errors: Errors, rule: str, name: str) -> Score:
        if name == "auc":
            return errors.mean(auc(errors.people[f"{rule}joints"], AUC_MILLIMETRES))
        if name not in _OF_BODIES:
            return super()._score(errors, rule, name)
        column = errors.people.get(rule + name + "s" * (name == "angle"), np.full(len(errors.scene), np.nan))
        return errors.mean(measured_mean(column) if column.ndim > 1 else column)

    def _choices(self) -> dict[str, str]:
        return {
            "joints": "Human3.6M's 17",
            "root": "none, except in the root-relative score: the pelvis",
            "alignment": "none, except in PA-MPJPE",
            "ground_truth": "the dataset's joints",
            "matching": "the person takes the nearest prediction, however far; scenes without one are left out",
            "strict_matching": ONE_TO_ONE,
            "averaging": "over scenes",
            "mean_pose": MEAN_POSE,
            "hints": rig_hints(self.options),
        }


class H36mRigBenchmark(RigBenchmark):
    """Joints against the dataset's, and meshes and rotations against its published fits."""

    name, heading, sequence_count = "h36m", "Human3.6M from calibrated views", 57

    def why_not(self, metric: str) -> str | None:
        no_angles = metric.removeprefix(STRICT) == "angle" and not self._has_bodies
        return super().why_not(metric) or (self._no_meshes if no_angles else None)

    def _plan_labels(self, contents: Contents) -> Labels:
        genders = self.dataset.offer.genders
        self._has_bodies = bool(genders) and FITTED not in self.dataset.table.people.extra
        if not self._has_bodies:
            self._no_meshes = "the dataset's folder has neither MoSh's nor the substitute SMPL fits"
            self._no_meshes = "the bodies that hmr fit makes are not ground truth" if genders else self._no_meshes
        elif not contents.body or contents.body.fingerprint.is_open:
            self._no_meshes = "the open body's vertices are not SMPL's"
        else:
            self.missing = missing_bodies(genders, False, self._request.locations)
        return "nothing" if self._no_meshes else "meshes"

    def _scores(self, errors: Errors) -> dict[str, Score]:
        return self._both_rules(errors, (*_OF_JOINTS, *_OF_BODIES))

    def _choices(self) -> dict[str, str]:
        if not self._has_bodies:
            return super()._choices()
        bodies = f"{' and '.join(sorted(self.dataset.offer.genders))} SMPL, from {self.dataset.notes['bodies']}"
        if np.isnan(self.dataset.table.people.transl).all():
            bodies += "; each is put at the labelled pelvis"
        return super()._choices() | {"ground_truth": f"the dataset's joints; bodies of {bodies}", "angle": ANGLE}

    def _table(self) -> Quotes | None:
        table = papers.H36M_RIG
        if not self.dataset.notes.get("bodies", "").startswith("MoSh"):
            table = table.unless(
                Difference("The paper's true bodies are MoSh's", ("pve", "points_before_fit", "angle"))
            )
        if self.contents.indices is None:
            table = table.unless(Difference("The paper's points are vertices, not joints", ("points_before_fit",)))
        return table if self._request.split == "test" else None


class Mpi3dhpBenchmark(RigBenchmark):
    """S8, or all eight subjects for a network that has seen none. Bodies fitted to its joints are never scored."""

    name, heading = "3dhp", "MPI-INF-3DHP from calibrated views"
    defaults: ClassVar = {"bodies": "none"}

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sequence_count = 16 if self._request.split == "all" else 2
        self.wording |= {"pck_matched": ("3DPCK", "Joints within 150 mm, in the world")}

    def _scores(self, errors: Errors) -> dict[str, Score]:
        return self._both_rules(errors, (*_OF_JOINTS, "pck_matched", "auc"))

    def _table(self) -> Quotes | None:
        return {"test": papers.MPI_S8, "all": papers.MPI_CROSS_DATASET}.get(self._request.split)
