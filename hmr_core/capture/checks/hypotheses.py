"""The corrections that are tried on a camera, each of which stands for one mistake."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from hmr_core.capture.checks.conventions import CONVENTIONS, NEGATED, UNIT_SLIPS, Slip
from hmr_core.capture.checks.evidence import Footage
from hmr_core.geometry.affine import Affine
from hmr_core.geometry.camera import Camera

_RATIOS = (1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 4 / 3, 3 / 2, 2, 3, 4)
_LONG_SIDES = (512, 640, 800, 960, 1024, 1280, 1920, 2560, 3840)
_MARGIN = 0.1  # of the image; detectors place points a little outside it


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    """A mistake, and how to read a camera's footage if it was made.

    Attributes:
        advice: Says what is wrong and how to put it right; for a swap, it is the name of the true camera.
        correct: Returns None for footage that the mistake cannot have given.
    """

    kind: str
    advice: str
    correct: Callable[[Footage], Footage | None] = dataclasses.field(compare=False)


def outside_share(pixels: np.ndarray, size: Sequence[float] | np.ndarray) -> float:
    """Returns the share of the known keypoints that lie well outside an image."""
    return float(
        np.sum((np.abs(pixels / size - 0.5) > 0.5 + _MARGIN).any(-1)) / max(np.sum(pixels[..., 0] > -np.inf), 1)
    )


def _extrinsic(slip: Slip) -> Hypothesis:
    return Hypothesis(
        slip.kind, slip.advice, lambda view: dataclasses.replace(view, camera=slip.corrected(view.camera))
    )


def _moved(advice: str, to_calibrated: Callable[[Camera], Affine]) -> Hypothesis:
    def correct(view: Footage) -> Footage | None:
        pixels = to_calibrated(view.camera).apply(view.pixels)
        extent = np.maximum(view.camera.size, 2 * view.camera.intrinsics[:2, 2])
        return Footage.of(view.camera, pixels) if outside_share(pixels, extent) < 0.1 else None

    return Hypothesis("keypoints", advice, correct)


def _resized(ratio: float) -> Hypothesis:
    advice = (
        f"the keypoints look to come from video resized to {ratio:.3g} times the size that the intrinsics are for. "
        f"Detect on the original video, or multiply the keypoints by {1 / ratio:.4g}; if they do fit the images, "
        f"multiply fx, fy, cx and cy by {ratio:.4g}"
    )
    return _moved(advice, lambda _: Affine.resize((ratio, ratio), (1, 1)))


def _turned(how: str, linear: list[list[int]]) -> Hypothesis:
    def affine(camera: Camera) -> Affine:
        shift = (np.min(linear, 1) < 0) * (np.array(camera.size) - 1.0)
        return Affine(np.vstack([np.column_stack([linear, shift]), [0, 0, 1]]))

    return _moved(f"the keypoints look to come from video that is {how}. Detect on images as calibrated", affine)


_TURNS = (
    _turned("rotated a quarter turn clockwise", [[0, 1], [-1, 0]]),
    _turned("rotated a quarter turn anticlockwise", [[0, -1], [1, 0]]),
    _turned("rotated a half turn", [[-1, 0], [0, -1]]),
    _turned("mirrored", [[-1, 0], [0, 1]]),
)


def shared_hypotheses(camera: Camera) -> list[Hypothesis]:
    """Returns the mistakes that all cameras may have at once, the likeliest first."""
    by_centre = np.sum(camera.size) / max(2 * camera.intrinsics[:2, 2].sum(), 1.0)
    ratios: list[float] = []
    for ratio in (*_RATIOS, *(side / max(camera.size) for side in _LONG_SIDES), by_centre):
        if abs(np.log(ratio)) > 0.1 and all(abs(np.log(ratio / other)) > 0.02 for other in ratios):
            ratios.append(ratio)
    return [*map(_extrinsic, (*CONVENTIONS, NEGATED)), *map(_resized, ratios), *_TURNS]


def own_hypotheses(camera: Camera) -> list[Hypothesis]:
    """Returns the mistakes that one camera may have alone."""
    return [*shared_hypotheses(camera), *map(_extrinsic, UNIT_SLIPS)]


def filmed_by(name: str, camera: Camera) -> Hypothesis:
    """Returns the hypothesis that footage is really that of another camera."""
    return Hypothesis("swapped", name, lambda view: Footage.of(camera, view.pixels))
