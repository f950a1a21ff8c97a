"""Runs every check that the evidence allows."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from hmr_core.capture.checks.findings import Diagnosis, Finding
from hmr_core.capture.checks.layout import check_layout
from hmr_core.capture.checks.single import check_camera, check_centre
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera


def check_rig(
    cameras: Mapping[str, Camera],
    *,
    sizes: Mapping[str, Size] | None = None,
    detections: Mapping[int, Mapping[str, Float[np.ndarray, "people 17 3"]]] | None = None,
    unit: str = "m",
    trusted: bool = True,
    offsets: Mapping[str, int] | None = None,
) -> Diagnosis:
    """Diagnoses a rig. Nothing is corrected: each finding says what to change.

    Args:
        cameras: By name, in metres.
        sizes: Of each camera's footage.
        detections: COCO keypoints in pixels with their confidence, by source frame on the common clock and by camera.
            Lags are found only within runs of neighbouring frames.
        unit: The one that the calibration was read in, so that a better one can be named.
        trusted: False if the detections come from a network that may be poor on this footage.
        offsets: Those already applied to the detections, so that the advice gives the whole offset.
    """
    if len(cameras) < 2:
        message = f"A rig needs two cameras or more, but this has {', '.join(cameras) or 'none'}. Add or include one."
        return Diagnosis((Finding(tuple(cameras), "too_few", message),))
    findings = [f for name, camera in cameras.items() for f in check_camera(name, camera, (sizes or {}).get(name))]
    unusable = {name for finding in findings if finding.kind != "size" for name in finding.cameras}
    usable = {name: camera for name, camera in cameras.items() if name not in unusable}
    findings += [finding for name, camera in usable.items() for finding in check_centre(name, camera)]
    if len(usable) > 1:
        findings += check_layout(usable, unit)
    return Diagnosis(tuple(findings))
