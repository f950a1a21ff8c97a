"""What the benchmarks on the papers' datasets share: the paper's protocol with the strict one beside it."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from hmr_core.data.datasets import Dataset, Locations
from hmr_core.data.datasets.cache import digest
from hmr_core.evaluation.bodies import BodyMaker, Contents, Labels
from hmr_core.evaluation.ledger import Errors, Score, measured_mean
from hmr_core.evaluation.meshes import MeshBenchmark
from hmr_core.evaluation.papers import Difference, Quotes
from hmr_core.evaluation.wording import STRICT
from hmr_core.io.text import listing
from hmr_core.scene import SceneSource
from hmr_core.subjects import merge_seen

_FEW_UNSCORED = 0.05
_FEW_MATCHED = 0.1
_TURNED_MILLIMETRES, _TURNED_RATIO = 300, 4  # an error this large, and this many times the aligned one
_CHOOSE_FRAMES = ("subjects", "sequences", "cameras", "stride", "whole_body")


@dataclasses.dataclass(frozen=True)
class Request:
    """Which part of a dataset to score on.

    Attributes:
        options: Its reader's.
        boxes: For a rig: "dataset" if the predictor is told them, "found" if not, and "" if a file does not say.
    """

    split: str = "test"
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    boxes: str = "dataset"
    locations: Locations = dataclasses.field(default_factory=Locations.find)


class PublishedBenchmark(MeshBenchmark):
    """One of the papers' benchmarks.

    Attributes:
        name: Its dataset's.
        defaults: The reader's options that the paper's protocol needs.
        sequence_count: How many sequences the whole of it has.
        missing: A line for each absent file that scoring needs, besides the labels.
    """

    name: ClassVar[str]
    heading: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}
    sequence_count = 0
    unit = "sequences"
    rules = ("", STRICT)

    def __init__(self, parts: Sequence[Dataset], request: Request, contents: Contents) -> None:
        self.parts, self.dataset, self._request = parts, parts[0], request
        self.missing: list[str] = []
        self._no_meshes = ""
        maker = BodyMaker(contents, self._plan_labels(contents), request.locations)
        options = {"benchmark": self.name, "split": request.split, "dataset_options": dict(request.options)}
        options |= {"boxes": request.boxes} if contents.rig else {}
        options["data"] = digest([part.digest for part in parts])
        subjects = merge_seen(*(part.subjects for part in parts))
        super().__init__(f"{self.heading}, {request.split} split", self._show(), subjects, options, maker)

    @classmethod
    def parts_of(cls, request: Request) -> list[dict[str, Any]]:
        """Returns the reader's options for each dataset that the benchmark is made of."""
        return [dict(request.options) if request.options.get("prepared") else {**cls.defaults, **request.options}]

    def why_not(self, metric: str) -> str | None:
        of_meshes = metric.removeprefix(STRICT) in ("pve", "points_before_fit", "points_after_fit")
        return super().why_not(metric) or (self._no_meshes if of_meshes and self._no_meshes else None)

    def protocol(self) -> dict[str, Any]:
        errors, choices = self.errors(), self._choices()
        choices |= {"joints": "the 12 of the limbs"} if self.contents.joints == "keypoints3d" else {}
        given = {"dataset_options": dict(self._request.options)} if self._request.options else {}
        return {
            "benchmark": self.name,
            "data": str(self.dataset.root),
            "split": self._request.split,
            **given,
            "sequences": len(errors.groups),
            "scenes" if self.contents.rig else "images": len(errors.keys),
            **self._counts(),
            "people_without_a_prediction_in_the_paper's_protocol": self._unscored(),
            "regressor": self.contents.regressor(),
            **choices,
            "labels_and_exclusions": self.dataset.notes,
        }

    def doubts(self) -> list[str]:
        flags, unscored, people = [*self.flags, *self._misplaced()], self._unscored(), len(self.errors().scene)
        if unscored <= _FEW_UNSCORED * people or "pck_all" in self.scores():
            return flags
        return [*flags, f"The paper's protocol leaves out {unscored} of {people} people, who have no prediction."]

    def quotes(self) -> Quotes | None:
        if not (table := self._table()):
            return None
        body, count = self.contents.body, len(self.errors().groups)
        chosen = [name for name in _CHOOSE_FRAMES if name in self._request.options]
        reasons = {
            "The body is the open one, not SMPL": body and body.fingerprint.is_open,
            f"The predicted joints are from {self.contents.regressor()}": (
                not body or (not body.fingerprint.is_open and "h36m" not in body.supplied_regressors)
            ),
            f"The frames are chosen by --option {listing(chosen)}": chosen,
            f"There are {count} sequences here, not {self.sequence_count}": count < self.sequence_count,
        }
        return table.unless(*(Difference(reason) for reason, applies in reasons.items() if applies))

    def _misplaced(self) -> list[str]:
        """Words the signs of predictions in other axes or pixels than the dataset's."""
        errors = self.errors()
        aligned = errors.people["pa_mpjpe"]
        turned = measured_mean(errors.people["joints"]) > np.maximum(_TURNED_MILLIMETRES, _TURNED_RATIO * aligned)
        if turned.sum() > np.isfinite(aligned).sum() / 2:
            frame = "the dataset's world" if self.contents.rig else "the camera's axes: x right, y down, z forward"
            return [f"Most poses fit only once they are aligned. Check that they are in {frame}."]
        matched, found = self._counts()["matched"], int(errors.scenes["predictions"].sum())
        if self.contents.rig or self.why_not("recall") or matched >= _FEW_MATCHED * min(found, len(errors.scene)):
            return []
        return [
            f"Only {matched} of {found} predictions lie on a person. Check that keypoints2d are in the original "
            "images' pixels, and give intrinsics if distances assume another focal length than the dataset's."
        ]

    def _unscored(self) -> int:
        people = self.errors().people
        return int((np.isnan(people["joints"]).all(1) & (people["labelled"] > 0)).sum())

    def _plan_labels(self, contents: Contents) -> Labels:
        """Decides what labelled bodies are posed for, and notes in `missing` and `_no_meshes` what follows."""
        return "nothing"

    def _both_rules(self, errors: Errors, names: Sequence[str]) -> dict[str, Score]:
        """Returns each metric under the paper's rule and the strict one, then recall and the baseline."""
        scores = {rule + name: self._score(errors, rule, name) for name in names for rule in self.rules}
        baseline = errors.mean(errors.people["mean_pose_mpjpe"], self.over)
        return scores | self._detection(errors) | {"mean_pose_mpjpe": baseline}

    def _score(self, errors: Errors, rule: str, name: str) -> Score:
        if name == "mpjpe":
            return self._mpjpe(errors, rule)
        if name.startswith("pck"):
            return self._pck(errors, rule, with_misses=name == "pck_all")
        return errors.mean(errors.people[rule + name], self.over)

    @abc.abstractmethod
    def _show(self) -> SceneSource: ...

    @abc.abstractmethod
    def _choices(self) -> dict[str, str]:
        """Words the rules."""

    @abc.abstractmethod
    def _table(self) -> Quotes | None:
        """Returns the paper's figures, with the differences that are particular to this benchmark."""
