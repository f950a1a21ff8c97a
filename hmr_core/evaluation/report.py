"""A benchmark's result, as JSON and as one self-contained page."""

import base64
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from hmr_core.geometry.affine import Image
from hmr_core.io.atomic import replacing

FORMAT_VERSION = 1
JSON_NAME, PAGE_NAME = "report.json", "report.html"
_PICTURE_HEIGHT = 320

# Each metric's label, format and meaning.
_METRICS = {
    "recall": ("Recall", "{:.1%}", "People found, at OKS 0.5"),
    "precision": ("Precision", "{:.1%}", "Detections that are a person, at OKS 0.5"),
    "mpjpe": ("MPJPE", "{:.1f} mm", "Mean joint error, relative to the pelvis"),
    "mean_pose_mpjpe": ("Mean pose MPJPE", "{:.1f} mm", "Baseline: one pose, always facing the camera"),
    "oriented_mean_pose_mpjpe": (
        "Oriented mean pose MPJPE",
        "{:.1f} mm",
        "Baseline: that pose at the true orientation",
    ),
    "mpjpe_over_mean_pose": ("MPJPE / mean pose MPJPE", "{:.2f}", "Under 1 beats the baseline"),
    "pa_mpjpe": ("PA-MPJPE", "{:.1f} mm", "Joint error after the best rotation, scale and shift"),
    "pve": ("PVE", "{:.1f} mm", "Mean vertex error, relative to the pelvis"),
    "points_before_fit": ("MPVE before fitting", "{:.1f} mm", "Error of the points that the network predicts"),
    "points_after_fit": ("The same after fitting", "{:.1f} mm", "Error of those points on the fitted body"),
    "mean_pose_pve": ("Mean pose MPVE", "{:.1f} mm", "Baseline: one pose, standing at the true pelvis"),
    "pve_over_mean_pose": ("MPVE / mean pose MPVE", "{:.2f}", "Under 1 beats the baseline"),
    "angle": ("Angular error", "{:.1f}°", "Mean error of the joints' rotations"),
    "auc": ("AUC", "{:.1%}", "PCK averaged over 0 to 150 mm"),
    "pck_matched": ("PCK, matched people", "{:.1%}", "Joints within 150 mm"),
    "pck_all": ("PCK, all people", "{:.1%}", "The same, with every joint of a missed person wrong"),
    "ap": ("AP", "{:.3f}", "Keypoint average precision over OKS 0.50 to 0.95"),
    "ap50": ("AP50", "{:.3f}", "At OKS 0.50"),
    "ap75": ("AP75", "{:.3f}", "At OKS 0.75"),
    "ap_medium": ("AP, medium", "{:.3f}", "People of 32² to 96² pixels"),
    "ap_large": ("AP, large", "{:.3f}", "People of over 96² pixels"),
    "ar": ("AR", "{:.3f}", "Recall averaged over OKS 0.50 to 0.95"),
    "mean_oks": ("Mean OKS", "{:.3f}", "Over all labelled people, matched one to one; a miss counts 0"),
}


@dataclasses.dataclass(frozen=True)
class Picture:
    """A captioned JPEG, in base64."""

    caption: str
    jpeg: str


def picture_of(caption: str, image: Image, overlay: Image) -> Picture:
    """Puts an image beside its overlay, small enough to embed."""
    pair = np.hstack([image, overlay])
    factor = min(_PICTURE_HEIGHT / len(pair), 1.0)
    small = cv2.resize(
        pair, (max(round(pair.shape[1] * factor), 1), round(len(pair) * factor)), interpolation=cv2.INTER_AREA
    )
    return Picture(caption, base64.b64encode(cv2.imencode(".jpg", small[..., ::-1])[1].tobytes()).decode())


@dataclasses.dataclass(frozen=True)
class Report:
    """Scores, with what is needed to read them.

    Attributes:
        flags: Reasons to doubt the scores.
        wording: The label and meaning of metrics that this benchmark defines in its own way.
    """

    title: str
    metrics: dict[str, float | None]
    protocol: dict[str, Any]
    model: dict[str, Any]
    pictures: list[Picture]
    flags: list[str] = dataclasses.field(default_factory=list)
    wording: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)

    def rows(self) -> list[tuple[str, str, str]]:
        """Returns each metric's label, formatted value and meaning."""
        rows = []
        for name, value in self.metrics.items():
            label, form, meaning = _METRICS[name]
            label, meaning = self.wording.get(name, (label, meaning))
            rows.append((label, "n/a" if value is None else form.format(value), meaning))
        return rows

    def write(self, folder: Path) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "metrics": {name: value for name, value in self.metrics.items() if value is not None},
            "undefined": [name for name, value in self.metrics.items() if value is None],
            "flags": self.flags,
            "protocol": self.protocol,
            "model": self.model,
        }
        environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
        page = environment.get_template(PAGE_NAME).render(report=self)
        for name, text in ((JSON_NAME, json.dumps(record, indent=2, allow_nan=False)), (PAGE_NAME, page)):
            with replacing(folder / name) as partial:
                partial.write_text(text, encoding="utf-8", errors="replace")
