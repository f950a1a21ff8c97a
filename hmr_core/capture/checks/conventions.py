"""The ways in which extrinsics get miswritten, each with the map that undoes it."""

import dataclasses
from collections.abc import Callable

import numpy as np

from hmr_core.geometry.camera import Camera
from hmr_core.io.calibration import UNITS

_RARITY = {"in": 1.5, "ft": 1.5, "dm": 2.0}  # how much better a rare unit must fit than a common one
_GRAPHICS = np.diag([1.0, -1.0, -1.0])


@dataclasses.dataclass(frozen=True)
class Slip:
    """A mistake in a camera's extrinsics.

    Attributes:
        advice: Says what is wrong and how to put it right.
        undo: Maps the rotation and translation as written to the true ones.
    """

    kind: str
    advice: str
    undo: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

    def corrected(self, camera: Camera) -> Camera:
        rotation, translation = self.undo(camera.rotation, camera.translation)
        return dataclasses.replace(camera, rotation=rotation, translation=translation)


# The likeliest first: where two fit equally well, the earlier is named.
CONVENTIONS = (
    Slip(
        "inverted",
        "the extrinsics look inverted (camera-to-world). Write world-to-camera: R' = R^T and t' = -R^T t",
        lambda r, t: (r.T, -r.T @ t),
    ),
    Slip(
        "transposed",
        "the rotation looks transposed (written by columns, or a rotation vector of the wrong sign). Write R' = R^T",
        lambda r, t: (r.T, t),
    ),
    Slip(
        "centre",
        "the translation looks like the camera's centre in the world. Write t' = -R t",
        lambda r, t: (r, -r @ t),
    ),
    Slip(
        "graphics_axes",
        "the extrinsics look to be in graphics (OpenGL) axes, y up and z backward. Negate rows 2 and 3 of R and t",
        lambda r, t: (_GRAPHICS @ r, _GRAPHICS @ t),
    ),
    Slip(
        "graphics_axes",
        "the extrinsics look inverted (camera-to-world) and in graphics (OpenGL) axes, as Blender writes them. "
        "Write R' = R^T and t' = -R^T t, then negate rows 2 and 3 of both",
        lambda r, t: (_GRAPHICS @ r.T, -_GRAPHICS @ r.T @ t),
    ),
)

NEGATED = Slip(
    "negated",
    "the translation looks negated, which puts the subject behind the camera. Write t' = -t",
    lambda r, t: (r, -t),
)
"""Only detections tell this from graphics axes."""


def _rescaled(factor: float) -> Slip:
    return Slip(
        "camera_unit",
        f"the translation looks to be in another unit than the other cameras'. Multiply it by {factor:.4g}",
        lambda r, t: (r, factor * t),
    )


UNIT_SLIPS = tuple(_rescaled(ratio**power) for ratio in (1000, 100, 10, 1 / UNITS["in"]) for power in (-1, 1))


def unit_advice(unit: str, factor: float, tolerance: float) -> str:
    """Says how to multiply by about `factor` the lengths that were read in `unit`."""
    wanted = UNITS.get(unit, 1.0) * factor
    misses = {name: abs(np.log(metres / wanted)) for name, metres in UNITS.items() if name != unit}
    best = min(misses, key=lambda name: misses[name] + np.log(_RARITY.get(name, 1.0)))
    if misses[best] < np.log(tolerance):
        return f"The calibration was read in {unit}, but its unit looks like {best}: give --unit {best}."
    return (
        f"The calibration was read in {unit}, and no --unit fits, so it may have no scale (or the wrong size of "
        f"board): multiply its translations by about {factor:.3g}."
    )
