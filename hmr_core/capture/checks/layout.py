"""What the cameras' places and directions show without any detections: where they look, and how large the rig is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from hmr_core.capture.checks.conventions import CONVENTIONS, UNIT_SLIPS, Slip, unit_advice
from hmr_core.capture.checks.findings import Finding, listed
from hmr_core.geometry.camera import Camera

_ADULT = 1.7
# An adult's height as a share of the image's long side. A stadium's wide views give 0.015, and a studio's 0.4.
_SPECK, _TINY, _USUAL, _GIANT = 0.007, 0.012, 0.4, 3.0
_FAR, _CLOSE = 100.0, 0.5  # metres; lenses alone may make people specks or giants
_AIMED, _ASTRAY = np.radians(20.0), np.radians(20.0)
NEAR_PARALLEL = np.radians(10.0)


@dataclasses.dataclass(frozen=True, eq=False)
class _Layout:
    """Cameras as cones, with the point that is nearest to all their axes.

    Attributes:
        zooms: Focal lengths over the images' long sides.
        cones: The angles from the axes to the images' corners.
    """

    positions: np.ndarray
    axes: np.ndarray
    zooms: np.ndarray
    cones: np.ndarray

    @classmethod
    def of(cls, cameras: Sequence[Camera]) -> _Layout:
        focals = np.array([camera.intrinsics[0, 0] for camera in cameras])
        sizes = np.array([camera.size for camera in cameras])
        corners = np.hypot(*sizes.T) / 2 / focals
        fisheye = [bool(camera.lens and camera.lens.model == "fisheye") for camera in cameras]
        return cls(
            np.array([camera.position for camera in cameras]),
            np.array([camera.rotation[2] / np.linalg.norm(camera.rotation[2]) for camera in cameras]),
            focals / sizes.max(1),
            np.where(fisheye, corners, np.arctan(corners)),
        )

    def corrected(self, cameras: Sequence[Camera], slip: Slip, which: Sequence[int]) -> _Layout:
        positions, axes = self.positions.copy(), self.axes.copy()
        for index in which:
            rotation, translation = slip.undo(cameras[index].rotation, cameras[index].translation)
            positions[index], axes[index] = -rotation.T @ translation, rotation[2]
        return dataclasses.replace(self, positions=positions, axes=axes)

    @functools.cached_property
    def target(self) -> np.ndarray:
        middle = self.positions.mean(0)
        across = np.eye(3) - self.axes[:, :, None] * self.axes[:, None, :]
        pull = np.einsum("vij,vj->i", across, self.positions - middle)
        return middle + np.linalg.solve(across.sum(0) + 1e-9 * np.eye(3), pull)

    @functools.cached_property
    def width(self) -> float:
        return float(np.linalg.norm(self.positions[:, None] - self.positions, axis=-1).max())

    def distances(self, point: np.ndarray) -> np.ndarray:
        return np.linalg.norm(point[..., None, :] - self.positions, axis=-1).clip(min=1e-12)

    def misses(self, point: np.ndarray) -> np.ndarray:
        """Returns the angle by which each camera looks past the points (*batch, 3)."""
        along = ((point[..., None, :] - self.positions) * self.axes).sum(-1)
        return np.arccos((along / self.distances(point)).clip(-1, 1))

    def shares(self, point: np.ndarray) -> np.ndarray:
        """Returns how much of each image an adult at the point would span."""
        return _ADULT * self.zooms / self.distances(point)

    @property
    def crosses(self) -> bool:
        """Whether the axes differ enough for `target` to mean something."""
        return widest_crossing(self.axes) > NEAR_PARALLEL

    @property
    def converges(self) -> bool:
        shares = self.shares(self.target)
        return bool((self.misses(self.target) < self.cones).all() and shares.max() < 30 * shares.min())

    def overlaps(self) -> np.ndarray:
        """Returns which pairs of different cameras have one's axis passing through the other's view."""
        depths = self.width * np.geomspace(0.1, 10, 16)
        seen = (self.misses(self.positions + depths[:, None, None] * self.axes) < self.cones).any(0)
        return (seen | seen.T) & ~np.eye(len(seen), dtype=bool)


def widest_crossing(directions: np.ndarray) -> float:
    """Returns the largest angle between lines along unit directions, up to a right angle."""
    return float(np.arccos(np.abs(directions @ directions.T).min().clip(max=1)))


def check_layout(cameras: Mapping[str, Camera], unit: str) -> list[Finding]:
    """Returns what is wrong beyond doubt as errors, and what is only odd as warnings."""
    names, layout = tuple(cameras), _Layout.of(list(cameras.values()))
    if not layout.converges and (finding := _misaimed(names, list(cameras.values()), layout)):
        return [finding]
    if layout.width <= 1e-12 * max(1.0, np.abs(layout.positions).max()):
        message = f"{listed(names)} are all at one place, which gives no depth. Give each camera its own extrinsics."
        return [Finding(names, "same_place", message)]
    if finding := _wrong_size(names, layout, unit):
        return [finding]
    subject = (layout.positions + layout.axes * (_ADULT * layout.zooms / _USUAL)[:, None]).mean(0)
    if layout.crosses:
        return []
    return check_crossing(names, (subject - layout.positions) / layout.distances(subject)[:, None])


def check_crossing(names: tuple[str, ...], directions: np.ndarray) -> list[Finding]:
    """Warns if the cameras' unit directions to the subject lie nearly along one line."""
    if (angle := widest_crossing(directions)) > NEAR_PARALLEL:
        return []
    message = (
        f"The views of {listed(names)} are nearly parallel (they cross at {np.degrees(angle):.0f} degrees at most), so "
        "depth will be poor. Add a camera that looks from the side."
    )
    return [Finding(names, "parallel", message, is_error=False)]


def _misaimed(names: tuple[str, ...], cameras: Sequence[Camera], layout: _Layout) -> Finding | None:
    """Looks for the one known correction that makes cameras converge which plainly do not."""
    everyone = tuple(range(len(names)))
    overlaps = layout.overlaps()
    trials = [(slip, (index,)) for slip in CONVENTIONS + UNIT_SLIPS for index in everyone]
    if overlaps.sum() <= 0.5 * len(names) * (len(names) - 1):
        trials = [(slip, everyone) for slip in CONVENTIONS] + trials
    fits = []
    for slip, which in trials:
        fixed = layout.corrected(cameras, slip, which)
        miss = fixed.misses(fixed.target)
        if not (fixed.converges and fixed.crosses and np.median(miss) < _AIMED):
            continue
        astray = layout.misses(fixed.target) > layout.cones + _ASTRAY
        dwarfed = layout.shares(fixed.target) < np.minimum(_TINY, fixed.shares(fixed.target) / 20)
        if which == everyone or (astray | dwarfed)[which]:
            fits.append((miss.mean() + np.radians(3.0) * (which != everyone), slip, which, dwarfed.any()))
    if not fits:
        return None
    best = min(fit[0] for fit in fits)
    close = [fit for fit in fits if fit[0] < best + np.radians(2.0)]
    _, slip, which, far = close[0]
    blamed = names if len(names) == 2 else tuple(names[i] for i in sorted({i for fit in close for i in fit[2]}))
    who = listed(blamed, "and" if which == everyone else "or")
    message = f"{who}: {slip.advice}. As calibrated the cameras do not look at one place, and so corrected they do."
    certain = far or not overlaps[list(which)].any() or (len(names) > 3 and overlaps[list(which)].mean() < 0.5)
    return Finding(blamed, slip.kind, message, is_error=bool(certain))


def _wrong_size(names: tuple[str, ...], layout: _Layout, unit: str) -> Finding | None:
    if layout.converges and layout.crosses:
        distance = float(np.median(layout.distances(layout.target)))
        absurd = distance < _CLOSE and np.median(layout.shares(layout.target)) > _GIANT
        evidence = f"The cameras are {distance:.4g} m from where they look"
    else:
        distance = layout.width
        absurd = distance < 0.02
        evidence = f"The cameras are up to {distance:.4g} m apart"
    share = _ADULT * float(np.median(layout.zooms)) / distance
    if not absurd and (distance < _FAR or share > _TINY):
        return None
    certain = absurd or share < (_SPECK if layout.converges else _SPECK / 3)
    message = f"{evidence}, which is implausible for filming people. {unit_advice(unit, share / _USUAL, 5.0)}"
    return Finding(names, "unit", message, is_error=bool(certain))
