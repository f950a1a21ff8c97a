"""What is known of any person's COCO keypoints: their proportions, their handedness, and how detectors confuse them.

Lengths are in body metres: what they would measure if the person were a typical adult. Missing points are NaN.
"""

import functools

import numpy as np
import scipy
from jaxtyping import Bool, Float

from smpl_jax.skeletons import COCO


def sides(*parts: str) -> list[int]:
    """Returns the left and then the right keypoint of each part."""
    return [COCO.index(f"{side}_{part}") for part in parts for side in ("left", "right")]


def _swapping(*parts: str) -> np.ndarray:
    order, pairs = np.arange(len(COCO)), np.array(sides(*parts), int).reshape(-1, 2)
    order[pairs] = pairs[:, ::-1]
    return order


_FACE, _ARMS, _LEGS = ("eye", "ear"), ("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle")
_CONFUSED = [(), _FACE + _ARMS + _LEGS, _ARMS + _LEGS, _FACE, _ARMS, _LEGS, _ARMS[1:], _LEGS[1:]]

SWAPS = np.array([_swapping(*parts) for parts in _CONFUSED])
"""Reorderings that undo a detector's confusions of left and right. The first changes nothing."""
MIRROR = SWAPS[1]
NOSE, SHOULDERS, HIPS = COCO.index("nose"), sides("shoulder"), sides("hip")
LIMBS = sides(*_ARMS, *_LEGS)

# The hips' width is left out, since detectors disagree on it.
_BONES = [
    *zip(sides("shoulder", "elbow", "hip", "knee"), sides("elbow", "wrist", "knee", "ankle"), strict=True),
    *zip(SHOULDERS * 2, [*HIPS, NOSE, NOSE], strict=True),
    tuple(SHOULDERS),
]
_TRUNK = 0.51
_LENGTHS = np.append(np.repeat([0.27, 0.25, 0.41, 0.41, _TRUNK, 0.28], 2), 0.35)
_STARTS, _ENDS = np.array(_BONES).T
_WORST_BONE = 0.5
_STRETCH, _SLACK = 1.4, 0.1


@functools.cache
def _reaches() -> np.ndarray:
    """The furthest apart that each two keypoints can be: the way along the bones between them."""
    links = np.zeros((len(COCO), len(COCO)))
    links[_STARTS, _ENDS], links[NOSE, sides(*_FACE)], links[*HIPS] = _LENGTHS, 0.14, 0.28
    return scipy.sparse.csgraph.shortest_path(links, directed=False) + np.diag(np.full(len(COCO), np.inf))


def length(vectors: Float[np.ndarray, "*batch axes"]) -> Float[np.ndarray, "*batch"]:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def unit(vectors: Float[np.ndarray, "*batch axes"]) -> Float[np.ndarray, "*batch axes"]:
    return vectors / length(vectors)[..., None].clip(min=1e-300)


def quantile(values: Float[np.ndarray, "*batch n"], share: float = 0.5) -> Float[np.ndarray, "*batch"]:
    """The nearest known value to a quantile, or NaN. `np.nanquantile` would take most of a frame's time."""
    rank = np.rint(share * (np.sum(~np.isnan(values), -1, keepdims=True) - 1)).astype(int)
    return np.take_along_axis(np.sort(values, -1), rank, -1)[..., 0]


def bone_scales(points: Float[np.ndarray, "*batch 17 axes"]) -> Float[np.ndarray, "*batch bones"]:
    """Returns each bone's length over a typical adult's."""
    return length(points[..., _STARTS, :] - points[..., _ENDS, :]) / _LENGTHS


def body_scale(points: Float[np.ndarray, "*batch 17 3"]) -> Float[np.ndarray, "*batch"]:
    """Returns the length of a body metre in the points' unit: about 1 for an adult in metres."""
    return quantile(bone_scales(points))


def disproportion(points: Float[np.ndarray, "*batch 17 3"]) -> Float[np.ndarray, "*batch"]:
    """Returns the share by which bones typically differ from a person's of that size: about 0.1 for real people."""
    logs = np.log(bone_scales(points).clip(min=1e-300))
    squares = (logs - quantile(logs)[..., None]).clip(-_WORST_BONE, _WORST_BONE) ** 2
    return np.sqrt(np.nansum(squares, -1) / np.sum(squares >= 0, -1).clip(min=1))


def contortion(points: Float[np.ndarray, "*batch 17 3"]) -> Float[np.ndarray, "*batch"]:
    """Counts the signs of exchanged sides: a twisted trunk or neck, a face at the back, knees that bend forwards."""
    left, right = (points[..., sides("ear", "shoulder", "hip")[side::2], :] for side in (0, 1))
    ears, shoulders, hips = np.moveaxis(unit(left - right), -2, 0)
    head, neck, pelvis = np.moveaxis(left + right, -2, 0) / 2
    gaze = unit(points[..., NOSE, :] - np.where(np.isnan(head), neck, head))
    thighs, shins = (unit(points[..., sides(b), :] - points[..., sides(a), :]) for a, b in (_LEGS[:2], _LEGS[1:]))
    bends = np.moveaxis(np.cross(thighs, shins), -2, 0)
    pairs = [(shoulders, hips), (shoulders, ears), (np.cross(shoulders, unit(neck - pelvis)), gaze)]
    cosines = np.stack([np.sum(a * b, -1) for a, b in (*pairs, (bends[0], hips), (bends[1], hips))])
    return np.nansum((-cosines).clip(min=0), 0)


def strays(points: Float[np.ndarray, "17 3"]) -> Bool[np.ndarray, " 17"]:
    """Marks the points that are out of reach of both of their nearest known neighbours on the skeleton."""
    neighbours = np.argsort(np.where(np.isnan(points[:, 0]), np.inf, _reaches()), kind="stable")[:, :2]
    reaches = _STRETCH * np.take_along_axis(_reaches(), neighbours, 1) + _SLACK
    return (length(points[neighbours] - points[:, None]) > reaches * body_scale(points)).all(1)


def pelvis(points: Float[np.ndarray, "17 3"], up: Float[np.ndarray, " 3"]) -> Float[np.ndarray, " 3"]:
    """Like `centre`, but puts hips that are out of sight, as behind a desk, below the shoulders."""
    shoulders = points[SHOULDERS][~np.isnan(points[SHOULDERS, 0])]
    if np.isnan(points[HIPS]).all() and len(shoulders):
        return shoulders.mean(0) - _TRUNK * body_scale(points) * up
    return centre(points)


def centre(points: Float[np.ndarray, "17 3"]) -> Float[np.ndarray, " 3"]:
    """Returns the point midway between the hips, or the nearest thing to it that is known."""
    for joints in (HIPS, sides("shoulder", "knee"), slice(None)):
        if (known := points[joints][~np.isnan(points[joints, 0])]).size:
            break
    return known.mean(0)
