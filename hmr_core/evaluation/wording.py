"""Each metric's label, unit and meaning."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

STRICT = "strict_"
"""Starts the name of a metric under one-to-one matching, where the plain name has the paper's rule."""

_FORMS = {"mm": (1, 1), "°": (1, 1), "%": (100, 1), "ratio": (1, 2), "share": (1, 3)}


@dataclasses.dataclass(frozen=True)
class Metric:
    label: str
    kind: Literal["mm", "°", "%", "ratio", "share"]
    meaning: str

    @property
    def unit(self) -> str:
        return self.kind if self.kind in ("mm", "°", "%") else ""

    @property
    def higher_is_better(self) -> bool:
        return self.kind in ("%", "share")

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def scaled(self, value: float) -> float:
        return value * _FORMS[self.kind][0]

    def digits(self, value: float) -> str:
        return f"{self.scaled(value):.{_FORMS[self.kind][1]}f}"

    def text(self, value: float | None) -> str:
        return "n/a" if value is None else self.digits(value) + {"mm": " mm"}.get(self.unit, self.unit)


_METRICS = {
    "recall": Metric("Recall", "%", "People found, at OKS 0.5"),
    "precision": Metric("Precision", "%", "Detections that are a person, at OKS 0.5"),
    "mpjpe": Metric("MPJPE", "mm", "Mean joint error, relative to the pelvis"),
    "mpjpe_absolute": Metric("Absolute MPJPE", "mm", "In the camera's frame, so with the error in distance"),
    "mpjpe_relative": Metric("Root-relative MPJPE", "mm", "Mean joint error, relative to the pelvis"),
    "mean_pose_mpjpe": Metric("Mean pose MPJPE", "mm", "Baseline: one pose, always facing the camera"),
    "oriented_mean_pose_mpjpe": Metric("Oriented mean pose MPJPE", "mm", "Baseline: that pose at the true orientation"),
    "mpjpe_over_mean_pose": Metric("MPJPE / mean pose MPJPE", "ratio", "Under 1 beats the baseline"),
    "pa_mpjpe": Metric("PA-MPJPE", "mm", "Joint error after the best rotation, scale and shift"),
    "pve": Metric("PVE", "mm", "Mean vertex error, relative to the pelvis"),
    "points_before_fit": Metric("MPVE before fitting", "mm", "Error of the points that the network predicts"),
    "points_after_fit": Metric("The same after fitting", "mm", "Error of those points on the fitted body"),
    "mean_pose_pve": Metric("Mean pose MPVE", "mm", "Baseline: one pose, standing at the true pelvis"),
    "pve_over_mean_pose": Metric("MPVE / mean pose MPVE", "ratio", "Under 1 beats the baseline"),
    "angle": Metric("Angular error", "°", "Mean error of the joints' rotations"),
    "auc": Metric("AUC", "%", "PCK averaged over 0 to 150 mm"),
    "pck_matched": Metric("PCK, matched people", "%", "Joints within 150 mm"),
    "pck_all": Metric("PCK, all people", "%", "The same, with every joint of a missed person wrong"),
    "depth_order": Metric("Depth order", "%", "Pairs of matched people whose pelvises are in the right order"),
    "lower_feet_order": Metric("Lower feet are nearer", "%", "Baseline: those pairs, by the lowest visible keypoint"),
    "hidden_feet": Metric("Hidden feet", "%", "People of whom neither ankle shows"),
    "ap": Metric("AP", "share", "Keypoint average precision over OKS 0.50 to 0.95"),
    "ap50": Metric("AP50", "share", "At OKS 0.50"),
    "ap75": Metric("AP75", "share", "At OKS 0.75"),
    "ap_medium": Metric("AP, medium", "share", "People of 32² to 96² pixels"),
    "ap_large": Metric("AP, large", "share", "People of over 96² pixels"),
    "ar": Metric("AR", "share", "Recall averaged over OKS 0.50 to 0.95"),
    "mean_oks": Metric("Mean OKS", "share", "Over all labelled people, matched one to one; a miss counts 0"),
}

FROM_A_RIG = {
    "pve": ("MPVE", "Mean vertex error of the fitted mesh, in the world"),
    "mpjpe": ("MPJPE", "Mean joint error, in the world"),
    "mean_pose_mpjpe": ("Mean pose MPJPE", "Baseline: one pose, standing at the true pelvis"),
    "recall": ("Recall", "People found, within 0.5 m"),
    "precision": ("Precision", "Meshes that are a person"),
}

Wording = Mapping[str, tuple[str, str]]
"""The label and meaning of the metrics that a benchmark defines in its own way."""


def metric_of(name: str, wording: Wording) -> Metric:
    plain = name.removeprefix(STRICT)
    usual = _METRICS.get(plain) or Metric(plain, "share", "")
    label, meaning = wording.get(plain, (usual.label, usual.meaning))
    return Metric(label if plain == name else f"{label}, strict", usual.kind, meaning)
