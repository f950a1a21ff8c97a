"""Runs every check that the evidence allows."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from hmr_core.capture.checks.evidence import Footage, TakeDetections, sample
from hmr_core.capture.checks.findings import Diagnosis, Finding, listed
from hmr_core.capture.checks.layout import check_layout
from hmr_core.capture.checks.sides import check_sides
from hmr_core.capture.checks.single import check_camera, check_centre, check_normalised
from hmr_core.capture.checks.verdict import Verdict
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera

_NEED_DETECTIONS = (
    "whether the views agree (swapped, moved or unsynchronised cameras, a transposed rotation and most other "
    "mistakes in extrinsics) and the size of the body, which need someone detected in two views at once"
)


def check_rig(
    cameras: Mapping[str, Camera],
    *,
    sizes: Mapping[str, Size] | None = None,
    detections: TakeDetections | None = None,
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
    hunches = [finding for name, camera in usable.items() for finding in check_centre(name, camera)]
    if len(usable) > 1:
        hunches += check_layout(usable, unit)
    if detections is None:
        return Diagnosis((*findings, *hunches), unchecked=(_NEED_DETECTIONS,))

    refused = {name for finding in findings for name in finding.cameras}
    frames, pixels = sample(sorted(set(cameras) - refused), detections)
    if blind := [name for name in cameras if name not in refused and name not in pixels]:
        message = f"Nobody was detected in {listed(blind)}. Check the footage and keypoints, or use --exclude."
        findings.append(Finding(tuple(blind), "no_people", message, is_error=False))
    normalised = {name: check_normalised(name, points) for name, points in pixels.items()}
    findings += [finding for found in normalised.values() for finding in found]
    views = {name: Footage.of(cameras[name], points) for name, points in pixels.items() if not normalised[name]}
    if len(views) < 2 or np.sum([view.shown for view in views.values()], 0).max() < 2:
        return Diagnosis((*findings, *hunches), unchecked=(_NEED_DETECTIONS,))

    seen, settled = Verdict(frames, views, unit, trusted, offsets).diagnosis()
    # What detections show outweighs what the layout suggests.
    hunches = [hunch for hunch in hunches if not set(hunch.cameras) <= settled]
    if any(hunch.is_error and hunch.kind != "unit" for hunch in hunches):
        seen = dataclasses.replace(seen, findings=tuple(f for f in seen.findings if f.kind != "disagreement"))
    findings += [*hunches, *seen.findings]
    if trusted and not any(finding.is_error for finding in findings):
        findings += check_sides(views)
    return dataclasses.replace(seen, findings=tuple(findings))
