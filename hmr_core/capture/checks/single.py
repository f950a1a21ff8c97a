"""Checks of each camera by itself: its rotation, its intrinsics, and the size of its images and keypoints."""

import numpy as np

from hmr_core.capture.checks.findings import Finding
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from smpl_jax.errors import InputError

_ORTHONORMAL = 0.02  # a rotation rounded to two decimals passes
_SAME_RATIO = 0.02
_NORMALISED = 4.0


def check_camera(name: str, camera: Camera, size: Size | None) -> list[Finding]:
    """Returns the errors that make a camera unusable."""
    problems = {
        "rotation": _rotation_problem(camera.rotation),
        "size": _size_problem(camera.size, tuple(size or camera.size)),
        "intrinsics": _focal_problem(camera),
    }
    return [Finding((name,), kind, f"{name}: {problem}") for kind, problem in problems.items() if problem]


def _rotation_problem(rotation: np.ndarray) -> str | None:
    if (excess := np.abs(rotation @ rotation.T - np.eye(3)).max()) > _ORTHONORMAL:
        return (
            f"its rotation is not orthonormal (R R^T is {excess:.2g} from the identity). Look for a mistyped entry, "
            "or a scale or the intrinsics multiplied into it."
        )
    if np.linalg.det(rotation) < 0:
        return (
            "its rotation is improper: a mirror, of determinant -1. One axis was negated or two were exchanged; write "
            "it for a right-handed world and a camera with x right, y down and z forward."
        )
    return None


def _size_problem(calibrated: Size, found: tuple[int, ...]) -> str | None:
    if found == calibrated:
        return None
    ratios, turned = np.divide(found, calibrated), np.divide(found[::-1], calibrated)
    if np.abs(np.subtract(found, calibrated)).max() <= 16:
        cause = "They look cropped or padded: write their size in the calibration, and move cx and cy if the top or "
        cause += "left edge moved."
    elif abs(ratios[0] / ratios[1] - 1) < _SAME_RATIO:
        cause = f"They look resized: use the originals, or multiply fx, fy, cx, cy and the size by {ratios[0]:.4g}."
    elif abs(turned[0] / turned[1] - 1) < _SAME_RATIO:
        cause = "They look rotated by a quarter turn: turn them back, or calibrate on images turned the same way."
    else:
        cause = "They look cropped, stretched or another camera's: use the footage that was calibrated."
    return (
        f"its images are of size {found[0]}x{found[1]}, but its calibration is for {calibrated[0]}x{calibrated[1]}. "
        f"{cause}"
    )


def _focal_problem(camera: Camera) -> str | None:
    try:
        camera.require_fit(camera.size, "its image")
    except InputError as error:
        return f"its intrinsics do not fit its size. {error}"
    return None


def check_centre(name: str, camera: Camera) -> list[Finding]:
    """Warns of a principal point that lies where another size of image would have it. A crop could do the same."""
    (width, height), centre = camera.size, camera.intrinsics[:2, 2]
    ratios, turned = 2 * centre / (width, height), 2 * centre / (height, width)
    if np.abs(ratios - 1).max() < 0.25:
        return []
    if np.abs(turned - 1).max() < 0.07:
        cause = "rotated by a quarter turn"
    elif ratios.min() > 0 and ratios.max() / ratios.min() < 1.08:
        cause = f"about {ratios.mean():.2g} times the size"
    else:
        return []
    message = (
        f"{name}: its principal point ({centre[0]:.0f}, {centre[1]:.0f}) is far from the middle of its "
        f"{width}x{height} images. Unless they are crops, the intrinsics belong to images {cause}: give those of the "
        "images as they are."
    )
    return [Finding((name,), "intrinsics", message, is_error=False)]


def check_normalised(name: str, pixels: np.ndarray) -> list[Finding]:
    """Refuses keypoints that are shares of the image rather than pixels."""
    if np.nanmax(np.abs(pixels)) > _NORMALISED:
        return []
    message = f"{name}: its keypoints look normalised, not in pixels. Multiply x by the width and y by the height."
    return [Finding((name,), "keypoints", message)]
