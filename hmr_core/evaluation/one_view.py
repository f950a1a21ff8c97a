"""Human3.6M, Panoptic and 3DPW from one view, as Body Meshes as Points scores them."""

import functools
import re
from pathlib import PurePosixPath
from typing import Any, ClassVar

import numpy as np

from hmr_core.data.datasets.panoptic import SEQUENCES
from hmr_core.data.truth import missing_bodies
from hmr_core.evaluation import papers
from hmr_core.evaluation.batch import Batch
from hmr_core.evaluation.bodies import SKELETON, Contents, Labels
from hmr_core.evaluation.joints import ALL
from hmr_core.evaluation.ledger import Errors, Score, measured_mean
from hmr_core.evaluation.matching import MIN_SIMILARITY, MISSED, least_error, nearest_pose
from hmr_core.evaluation.meshes import Columns
from hmr_core.evaluation.metrics import auc
from hmr_core.evaluation.papers import Difference, Quotes
from hmr_core.evaluation.published import PublishedBenchmark, Request
from hmr_core.evaluation.scenes import LoneViews
from hmr_core.evaluation.wording import STRICT
from hmr_core.scene import SceneSource

_FRONTAL = "60457274"
_AUC_MILLIMETRES = np.arange(200.0)
_BY_POSE = (
    "each person takes the prediction of nearest root-relative pose, wherever it is in the image and even if another "
    "has it; images without a prediction are left out"
)


class OneViewBenchmark(PublishedBenchmark):
    """Each image of a dataset by itself."""

    def _show(self) -> SceneSource:
        return LoneViews(self.parts, self._sequence_of if self._prepared else None)

    @property
    def _prepared(self) -> str:
        return self._request.options.get("prepared", "")

    def _sequence_of(self, part: int, image: str) -> str:
        """Prepared files name only images."""
        return PurePosixPath(image).parent.name

    def _choices(self) -> dict[str, str]:
        return {
            "joints": "the 14 of Human3.6M's protocol",
            "root": "the pelvis: regressed for a prediction, and the labelled one for the truth",
            "alignment": "the roots are put together; PA-MPJPE then fits a rotation, scale and shift to each person",
            "ground_truth": "the dataset's joints, with no body and so no gender",
            "strict_matching": f"one to one in the image, at OKS {MIN_SIMILARITY} or more; a prediction away from "
            "everyone is excused where bystanders have no labels",
            "hints": "none" if self._prepared else "the camera's intrinsics",
        }

    def _with_strict_extras(self, errors: Errors, *names: str) -> dict[str, Score]:
        scores = self._both_rules(errors, names)
        extras = {STRICT + name: self._score(errors, STRICT, name) for name in ("mpjpe_absolute", "pck_all")}
        last = {name: scores.pop(name) for name in ("recall", "precision", "mean_pose_mpjpe")}
        return scores | extras | last


class H36mBenchmark(OneViewBenchmark):
    """Protocols 1 and 2. The damaged clips' labels are shifted as a whole, which only the paper's rule overlooks."""

    name, heading, sequence_count = "h36m", "Human3.6M from one view", 57
    defaults: ClassVar = {"damaged": True, "bodies": "none"}

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.wording |= {
            "mpjpe": ("P1: MPJPE", "Mean joint error, relative to the pelvis, in all cameras"),
            "pa_mpjpe": ("P2: PA-MPJPE", f"After the best rotation, scale and shift, in camera {_FRONTAL} alone"),
            "pck_all": ("PCK, all people", "Joints within 150 mm, with every joint of a missed person wrong"),
        }

    def _sequence_of(self, part: int, image: str) -> str:
        return re.sub(r"^S\d+_|\.\d{8}.*", "", PurePosixPath(image).name)

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        strict, scenes = self._match_in_image(batch)
        damaged = np.array([bool(person.extra.get("damaged")) for person in batch.persons], bool)
        people = self._from_one_view(batch, np.stack([batch.match(least_error), np.where(damaged, MISSED, strict)]))
        best_aligned = batch.match(functools.partial(least_error, aligned=True))
        people["pa_mpjpe"] = measured_mean(batch.aligned_errors(best_aligned, self.joints))
        frontal = np.array([_FRONTAL in scene.views[0].source for scene in batch.scenes])[batch.scene]
        people |= {f"{rule}pa_mpjpe": np.where(frontal, people[f"{rule}pa_mpjpe"], np.nan) for rule in self.rules}
        scenes["detections"][batch.scene[damaged]] = 0
        return people | {"found": np.where(damaged, np.nan, people["found"])}, scenes

    def _scores(self, errors: Errors) -> dict[str, Score]:
        return self._with_strict_extras(errors, "mpjpe", "pa_mpjpe")

    def _choices(self) -> dict[str, str]:
        return super()._choices() | {
            "matching": "each image scores its best prediction, wherever that is; images without one are left out",
            "averaging": "over images, which are whole frames and not crops",
            "damaged_clips": "as the prepared file has them"
            if self._prepared
            else "never in the strict or absolute scores",
        }

    def _table(self) -> Quotes | None:
        table = papers.H36M_ONE_VIEW
        if self.dataset.notes.get("layout", "").startswith("Learnable"):
            table = table.unless(Difference("The frames are Learnable Triangulation's, not every fifth"))
        return table if self._request.split == "test" else None


class PanopticBenchmark(OneViewBenchmark):
    """Four sequences, each of which counts alike."""

    name, heading, sequence_count = "panoptic", "CMU Panoptic", len(SEQUENCES)
    joints, over, pck_over = ALL, "sequences", "sequences"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.wording |= {
            "mpjpe": ("MPJPE", "Relative to the pelvis. In the paper's protocol, an unlabelled joint has no error"),
            "pck_all": ("PCK, all people", "Joints within 150 mm, with every joint of a missed person wrong"),
        }

    @classmethod
    def parts_of(cls, request: Request) -> list[dict[str, Any]]:
        """CRMH has a pickle for each sequence, which `{sequence}` in the option `prepared` stands for."""
        (options,) = super().parts_of(request)
        if "{sequence}" not in (pattern := str(options.get("prepared"))):
            return [options]
        return [options | {"prepared": pattern.replace("{sequence}", sequence)} for sequence in SEQUENCES]

    def _sequence_of(self, part: int, image: str) -> str:
        if len(self.parts) > 1:
            return SEQUENCES[part]
        return next((name for name in SEQUENCES if name in image), PurePosixPath(self._prepared).stem)

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        strict, scenes = self._match_in_image(batch)
        by_pose = batch.match(functools.partial(nearest_pose, joints=self.joints))
        return self._from_one_view(batch, np.stack([by_pose, strict])), scenes

    def _mpjpe(self, errors: Errors, rule: str = "") -> Score:
        if rule == STRICT:
            return super()._mpjpe(errors, rule)
        joints = errors.people["joints"]
        return errors.mean(measured_mean(joints) * (~np.isnan(joints)).mean(1), self.over)

    def _scores(self, errors: Errors) -> dict[str, Score]:
        return self._with_strict_extras(errors, "mpjpe")

    def _choices(self) -> dict[str, str]:
        return super()._choices() | {
            "joints": "Human3.6M's 17. The paper counts unlabelled ones as exact; the strict score leaves them out",
            "alignment": "the roots are put together; a person whose pelvis has no label has no error",
            "matching": _BY_POSE,
            "averaging": "over each sequence's people, then over sequences",
        }

    def _table(self) -> Quotes | None:
        reason = "The paper uses CRMH's pickles, which choose the frames and add joints that Panoptic lacks"
        return papers.PANOPTIC if self._prepared else papers.PANOPTIC.unless(Difference(reason))


class Pw3dBenchmark(OneViewBenchmark):
    """Joints and vertices against each actor's gendered body."""

    name, heading, sequence_count = "3dpw", "3DPW", 24
    pck_over, pck_millimetres = "frames", 50

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.wording |= {
            "pck_matched": ("PCK", "Joints within 50 mm"),
            "auc": ("AUC", "The area under PCK from 0 to 199 mm"),
            "pck_all": ("PCK, all people", "Joints within 50 mm, with every joint of a missed person wrong"),
        }
        if self._labels == "skeleton":
            self.flags.append("Without SMPL's gendered files, kinematic joints are scored in place of regressed ones.")

    def _plan_labels(self, contents: Contents) -> Labels:
        genders, body = self.dataset.offer.genders, contents.body
        is_open = not body or body.fingerprint.is_open
        self.missing = missing_bodies(genders, is_open, self._request.locations)
        self._labels: Labels = "joints" if genders else "nothing"
        if self.missing and body and is_open and SKELETON in self.dataset.table.people.extra:
            self.missing, self._labels = [], "skeleton"
        if not genders:
            self._no_meshes = "these labels have no body parameters"
        elif is_open:
            self._no_meshes = "the open body's vertices are not SMPL's"
        return self._labels

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        # The dataset's 2D keypoints are a detector's, and some people have none.
        strict, scenes = self._match_in_image(batch, reproject=True)
        match = np.stack([batch.match(functools.partial(nearest_pose, joints=self.joints)), strict])
        pve = np.full(match.shape, np.nan) if self._no_meshes else batch.vertex_errors(match, relative=True)
        return self._from_one_view(batch, match) | self._named({"pve": pve}), scenes

    def _score(self, errors: Errors, rule: str, name: str) -> Score:
        if name == "auc":
            return errors.mean(auc(errors.people[f"{rule}joints"], _AUC_MILLIMETRES, trapezoid=True), "frames")
        if name in ("pa_mpjpe", "pve"):
            return errors.mean(errors.people[rule + name], "frames")
        return super()._score(errors, rule, name)

    def _scores(self, errors: Errors) -> dict[str, Score]:
        return self._with_strict_extras(errors, "pck_matched", "auc", "mpjpe", "pa_mpjpe", "pve")

    def _choices(self) -> dict[str, str]:
        choices = super()._choices() | {
            "matching": _BY_POSE,
            "averaging": "MPJPE over people; the others over each image's people, then over images",
        }
        if self._labels == "skeleton":
            kinematic = "none: the 14 kinematic joints of those names, and the kinematic pelvis"
            choices["joints"] = "the kinematic ones that are named as Human3.6M's 14"
            return choices | {"regressor": kinematic, "ground_truth": "the gendered bodies' stored jointPositions"}
        if self._labels == "nothing":
            return choices
        body, regressor = self.contents.body, self._request.locations.file("h36m_regressor")
        source = "the same regressor"
        if not body or body.fingerprint.is_open:
            source = regressor.name if regressor.is_file() else "an estimate of J_regressor_h36m"
        genders = " and ".join(sorted(self.dataset.offer.genders, reverse=True))
        root = "each mesh's regressed pelvis"
        return choices | {"root": root, "ground_truth": f"SMPL of each actor's gender ({genders}), with {source}"}

    def _table(self) -> Quotes | None:
        return papers.PW3D if self._request.split == "test" else None
