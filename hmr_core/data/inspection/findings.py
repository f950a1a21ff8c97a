"""What is wrong with a sample of labels. Distances in the image are shares of the person's size."""

import dataclasses
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from hmr_core.capture.checks import Diagnosis, Finding
from hmr_core.data.inspection.sample import LIMBS, Sample
from smpl_jax.skeletons import SUPERSET

_LIMB_BONES = (("hip", "knee", 0.42), ("knee", "ankle", 0.42), ("shoulder", "elbow", 0.28), ("elbow", "wrist", 0.25))
_BONES = [
    *((f"{side}_{a}", f"{side}_{b}", metres) for side in ("left", "right") for a, b, metres in _LIMB_BONES),
    *((f"{side}_hip", f"{side}_shoulder", 0.5) for side in ("left", "right")),
    ("left_shoulder", "right_shoulder", 0.34),
]
BONE_ENDS = np.array([[SUPERSET.index(a), SUPERSET.index(b)] for a, b, _ in _BONES])
_BONE_METRES = np.array([metres for *_, metres in _BONES])
_UNITS = {"millimetres": 1000, "centimetres": 100, "inches": 39.4, "decimetres": 10, "kilometres": 1e-3}
_PLAUSIBLE_SCALE = (0.4, 1.6)
_DISPROPORTION = 1.6
# What a right label may miss by: through a camera, without one, and for a body, whose joints are not the dataset's.
_CALIBRATED_MISS, _UNCALIBRATED_MISS, _BODY_MISS = 0.04, 0.09, 0.08
_BODY_METRES = 0.12
_FEWEST_PEOPLE = 20
_UNCHECKED_2D = "joint order against 3D labels, as no person has both 2D and 3D ones"


@dataclasses.dataclass(frozen=True)
class Inspection:
    """The findings, and by name the medians that they rest on."""

    diagnosis: Diagnosis
    figures: dict[str, str]


def inspect(sample: Sample) -> Inspection:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the median of no labels is NaN
        findings = [*_anatomy(sample), *_frame(sample)]
        findings += _reprojection(sample, sample.projected, "3D labels")
        findings += _reprojection(sample, sample.body_projected, "bodies' joints", _BODY_MISS)
        findings += _bodies(sample)
        misses = [np.linalg.norm(own - sample.pixels, axis=-1) for own in (sample.projected, sample.body_projected)]
        figures = {
            "Limbs' length, as a share of an adult's": (_scale(sample.joints), "{:.2f}"),
            "3D labels, reprojected, from the 2D ones": (_median(misses[0]), "{:.1f} px"),
            "Bodies' joints, reprojected, from the 2D ones": (_median(misses[1]), "{:.1f} px"),
            "Bodies' joints from the 3D labels": (1000 * _median(_body_gaps(sample)), "{:.0f} mm"),
        }
    unchecked = () if np.isfinite(misses).any() else (_UNCHECKED_2D,)
    measured = {name: form.format(value) for name, (value, form) in figures.items() if np.isfinite(value)}
    return Inspection(Diagnosis(tuple(findings), unchecked=unchecked), measured)


def _found(kind: str, message: str, is_error: bool = True) -> Finding:
    return Finding((), kind, message, is_error)


def _median(values: np.ndarray) -> float:
    return float(np.nanmedian(values)) if values.size else np.nan


def _bone_shares(points: np.ndarray) -> np.ndarray:
    """Each row's bones, over an adult's."""
    return np.linalg.norm(points[:, BONE_ENDS[:, 0]] - points[:, BONE_ENDS[:, 1]], axis=-1) / _BONE_METRES


def _scale(joints: np.ndarray) -> float:
    return _median(_bone_shares(joints))


def _at(points: np.ndarray, joint: str) -> np.ndarray:
    return points[:, SUPERSET.index(joint)]


def _anatomy(sample: Sample) -> Iterator[Finding]:
    scale = _scale(sample.joints)
    if scale < _PLAUSIBLE_SCALE[0] or scale > _PLAUSIBLE_SCALE[1]:
        unit = min(_UNITS, key=lambda name: abs(np.log(_UNITS[name] / max(scale, 1e-9))))
        yield _found("unit", f"Limbs are {scale:.3g} times an adult's, so the 3D labels may be in {unit}. Give metres.")
    in_3d = np.isfinite(scale)
    shares = _bone_shares(sample.joints if in_3d else sample.pixels)
    shares = shares / np.nanmedian(shares, axis=1, keepdims=True)
    enough = np.isfinite(shares).sum(0) >= (1 if in_3d else _FEWEST_PEOPLE)
    # In an image a bone is often foreshortened, but never stretched.
    typical = np.nanmedian(shares, axis=0) if len(shares) else np.full(len(_BONES), np.nan)
    odd = enough & ((typical > _DISPROPORTION) | (in_3d & (typical < 1 / _DISPROPORTION)))
    if odd.any():
        bones = "; ".join(f"{_BONES[n][0]} to {_BONES[n][1]}, {typical[n]:.1f} times" for n in np.flatnonzero(odd)[:3])
        yield _found("order", f"Some bones are out of proportion ({bones}). Check the order of the joints.")
    else:
        yield from _sides_in_3d(sample.joints) if in_3d else _sides_in_2d(sample)


def _sides_in_3d(joints: np.ndarray) -> Iterator[Finding]:
    """Knees bend about the axis that runs from the right hip to the left."""
    across = _at(joints, "left_hip") - _at(joints, "right_hip")
    bends = []
    for side in ("left", "right"):
        hip, knee, ankle = (_at(joints, f"{side}_{joint}") for joint in ("hip", "knee", "ankle"))
        lengths = np.linalg.norm([knee - hip, ankle - knee, across], axis=-1).prod(0)
        bends.append((np.cross(knee - hip, ankle - knee) * across).sum(-1) / lengths)
    bent = np.concatenate(bends)
    bent = bent[np.abs(bent) > 0.3]
    if len(bent) >= 3 and (bent < 0).mean() > 0.8:
        message = "Knees bend backwards in the 3D labels: left and right are exchanged, or one axis is mirrored."
        yield _found("side", message)


def _sides_in_2d(sample: Sample) -> Iterator[Finding]:
    """Whoever shows both eyes has the left one, and mostly the left shoulder too, on the image's right."""
    pixels = sample.pixels
    shoulders = _at(pixels, "left_shoulder") - _at(pixels, "right_shoulder")
    down = (
        _at(pixels, "left_hip")
        + _at(pixels, "right_hip")
        - _at(pixels, "left_shoulder")
        - _at(pixels, "right_shoulder")
    )
    facing = shoulders[:, 0] * down[:, 1] - shoulders[:, 1] * down[:, 0]
    shows_face = _at(sample.visible, "left_eye") & _at(sample.visible, "right_eye")
    for rows, is_sure in ((shows_face, True), (np.ones(len(facing), bool), False)):
        judged = facing[rows & np.isfinite(facing)]
        if len(judged) >= _FEWEST_PEOPLE:
            if (judged < 0).mean() > 0.75:
                who = "of those who show both eyes" if is_sure else "of the people"
                message = f"By their labels, {(judged < 0).mean():.0%} {who} face away. Are left and right exchanged?"
                yield _found("side", message, is_sure)
            return


def _frame(sample: Sample) -> Iterator[Finding]:
    margin = 0.25 * sample.sizes[:, None, None]
    within = (sample.pixels > sample.boxes[:, None, :2] - margin) & (sample.pixels < sample.boxes[:, None, 2:] + margin)
    spread = np.nanmax(sample.pixels, axis=1, initial=-np.inf) - np.nanmin(sample.pixels, axis=1, initial=np.inf)
    several = np.isfinite(sample.pixels[..., 0]).sum(1) > 5
    if sample.visible.any() and within.all(-1)[sample.visible].mean() < 0.7:
        yield _found("boxes", "Most 2D labels lie outside their boxes. Give both in the image's pixels, x before y.")
    elif several.any() and np.median(spread[several].max(1)) < 2:
        yield _found("unit", "People's 2D labels span under 2 pixels, so they may be normalised. Give pixels.")
    spines = _at(sample.joints, "left_shoulder") - _at(sample.joints, "left_hip")
    upright = (spines * sample.up).sum(-1) / np.linalg.norm(spines, axis=-1)
    if _median(upright) < 0.5:
        seen = np.nanmedian(spines / np.linalg.norm(spines, axis=-1, keepdims=True), axis=0).round(1) + 0
        message = (
            f"Most people's spines point along {seen.tolist()}, and not along the stated up axis. Check that axis."
        )
        yield _found("up", message, is_error=False)


def _reprojection(sample: Sample, projected: np.ndarray, what: str, least: float = 0.0) -> Iterator[Finding]:
    allowed = np.maximum(np.where(sample.calibrated, _CALIBRATED_MISS, _UNCALIBRATED_MISS), least) * sample.sizes
    gaps = np.linalg.norm(projected[:, :, None] - sample.pixels[:, None], axis=-1) / allowed[:, None, None]
    joints = np.flatnonzero(np.isfinite(gaps.diagonal(axis1=1, axis2=2)).any(0))
    if not len(joints):
        return
    table = np.nan_to_num(np.nanmedian(gaps[:, joints][:, :, joints], axis=0), nan=1e3)
    own, order = table.diagonal(), linear_sum_assignment(table)[1]
    moved = (own > 1) & (table[np.arange(len(joints)), order] < own / 2)
    names = [SUPERSET.joints[joint] for joint in joints]
    if moved.any() and (joints[order] == SUPERSET.mirror[joints])[moved].all():
        which = ", ".join(names[n][5:] for n in np.flatnonzero(moved) if names[n].startswith("left"))
        yield _found("side", f"Left and right are exchanged between the {what} and the 2D labels ({which}).")
    elif moved.any() and table[np.arange(len(joints)), order].mean() < 1:
        pairs = "; ".join(f"{names[n]} lands on {names[order[n]]}" for n in np.flatnonzero(moved)[:4])
        yield _found("order", f"The {what} and the 2D labels list their joints in different orders: {pairs}.")
    elif np.median(own) > 1:
        miss = _median(np.linalg.norm(projected - sample.pixels, axis=-1))
        message = f"The {what} reproject {miss:.0f} px from the 2D labels. Check the cameras, their unit and the axes."
        yield _found("camera", message)
    else:
        by_row = np.nanmedian(gaps.diagonal(axis1=1, axis2=2), axis=1)
        if (far := by_row > 2).sum() > 0.02 * np.isfinite(by_row).sum():
            worst = sample.views[int(np.nanargmax(by_row))].source
            message = (
                f"For {far.sum()} of {np.isfinite(by_row).sum()} people the {what} miss the 2D labels, as in {worst}."
            )
            yield _found("camera", message, is_error=False)


def _body_gaps(sample: Sample) -> np.ndarray:
    return np.linalg.norm(sample.body_joints - sample.joints, axis=-1)[:, LIMBS]


def _bodies(sample: Sample) -> Iterator[Finding]:
    if (gap := _median(_body_gaps(sample))) > _BODY_METRES:
        message = f"The labelled bodies lie {gap:.2f} m from the 3D labels. Check their frame, unit and frame numbers."
        yield _found("body", message)
