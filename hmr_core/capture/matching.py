"""Finds who is who across the views of one instant, and where their keypoints are.

Two sightings whose rays nearly meet propose a skeleton, which the other views vote on. The best-supported skeleton
claims its sightings, and the search repeats. Every tolerance is a share of the person's own size, so that neither the
world's unit nor the images' resolution matters.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hmr_core.capture import anatomy
from hmr_core.capture.anatomy import MIRROR, SWAPS
from hmr_core.capture.sightings import FEWEST_POINTS, Sightings, Triangulation, agreement, meet, triangulate_robustly
from hmr_core.geometry.camera import Camera, project
from hmr_core.scene import Detections, Hint

# For each person, so many pairs are ranked, so many are triangulated, and so many sightings choose among those.
_PAIRS, _SEEDS, _VOTERS = 64, 4, 12
_ROUNDS = 3
_LEAST_AGREEMENT = 0.35
_GREATEST_SIZE_RATIO = 2.2
# What each costs a skeleton, where a keypoint that one view confirms exactly earns 1.
_SWAP_COST, _DISPROPORTION_COST, _CONTORTION_COST = 0.4, 30.0, 1.0
# Two views can be made to meet by chance, so their person must be cleaner than one whom more views confirm.
_PAIR_NOISE, _PAIR_DISPROPORTION, _PAIR_NOISE_RATIO, _NOISE_MARGIN = 0.07, 0.3, 2.0, 0.005
_SAME_PLACE, _LIMB = 0.15, 0.8
# How far the body reaches past each keypoint, in body metres: the crown, the flesh, the fingers and the toes.
_REACH = np.array([0.1, 0.16, 0.16, 0.18, 0.18, 0.11, 0.11, 0.07, 0.07, 0.2, 0.2, 0.15, 0.15, 0.09, 0.09, 0.2, 0.2])


@dataclasses.dataclass(frozen=True, eq=False)
class Found:
    """A person whom two or more views show.

    Attributes:
        observed: x, y and confidence in each view, with left and right repaired; 0 where it does not show them.
        keypoints3d: In COCO's order and the world's frame; NaN where no two views agree.
        score: From 0 to 1: how confident the detector was, and how well the views agree.
        hint: Boxes about the whole body, and the point midway between the hips.
        trust: The weight of each of `observed`: its confidence, lowered to 0 for an outlier.
    """

    observed: Float[np.ndarray, "views 17 3"]
    keypoints3d: Float[np.ndarray, "17 3"]
    score: float
    hint: Hint
    trust: Float[np.ndarray, "views 17"]


@dataclasses.dataclass(frozen=True, eq=False)
class _Match:
    rows: np.ndarray
    person: Sightings
    skeleton: Triangulation
    scale: float


def find_people(cameras: Sequence[Camera], detections: Detections) -> list[Found]:
    """Matches and triangulates everyone whom at least two cameras see, best first.

    Args:
        cameras: In any order and any unit of length.
        detections: For each camera, everyone's keypoints in any order. A confidence below 0.1 marks a missing point.
    """
    origin = np.mean([camera.position for camera in cameras], 0)
    sightings = Sightings.of(cameras, detections, origin)
    affinity, scales = _affinities(sightings)
    matches: list[_Match] = []
    free = np.ones(len(sightings), bool)
    while affinity.any():
        seeds = _best_seeds(affinity, sightings.view)
        voters = np.union1d(seeds, np.argsort(-affinity[seeds].min(0).max(0))[:_VOTERS])
        seed, skeleton = _likeliest(sightings, seeds, scales[*seeds], voters[affinity[voters].any(1)])
        match = _grow(sightings, np.flatnonzero(free), skeleton, scales[*seed])
        affinity[seed, seed[::-1]] = 0
        if match and _is_real(match, matches):
            matches.append(match)
            free[match.rows] = affinity[match.rows] = affinity[:, match.rows] = 0
        elif match:
            affinity[np.ix_(match.rows, match.rows)] = 0
    return sorted((_found(match, cameras, origin) for match in matches), key=lambda found: -found.score)


def _meet_with_gaps(origins: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, ranges = meet(origins, rays)
    return points, ranges, 2 * anatomy.length(origins[0, ..., None, :] + ranges[0, ..., None] * rays[0] - points)


def _affinities(sightings: Sightings) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of sightings: how many of their rays meet, whichever side is which, and a body metre's length."""
    pairs = np.array(np.nonzero(sightings.view[:, None] < sightings.view))
    origins, rays, weights = sightings.origins[pairs], sightings.rays[pairs], sightings.weights[pairs]
    rays, weights = (np.stack([both, [both[0], both[1][:, MIRROR]]], 1) for both in (rays, weights))
    _, ranges, gaps = _meet_with_gaps(origins[:, None], rays)
    sizes = anatomy.quantile(np.concatenate([ranges[:, 0], ranges[:, 1]], -1)) * sightings.spans[pairs]
    shared = weights.min(0)
    votes = np.max(shared * agreement(gaps / sizes.max(0)[:, None]), 0).sum(-1)
    plausible = (sizes.max(0) < _GREATEST_SIZE_RATIO * sizes.min(0)) & (np.sum(shared.max(0) > 0, -1) >= FEWEST_POINTS)
    plausible &= votes > _LEAST_AGREEMENT * shared.max(0).sum(-1)
    affinity, scales = np.zeros((2, len(sightings), len(sightings)))
    affinity[*pairs], scales[*pairs] = votes * plausible, sizes.max(0)
    return affinity + affinity.T, scales + scales.T


def _best_seeds(affinity: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Returns the (2, seeds) pairs that agree most with each other and with the same sightings in other views."""
    pairs = np.array(np.nonzero(np.triu(affinity)))
    pairs = pairs[:, np.argsort(-affinity[*pairs])[:_PAIRS]]
    common = np.maximum.reduceat(affinity[pairs].min(0), np.unique(view, return_index=True)[1], axis=1)
    return pairs[:, np.argsort(-2 * affinity[*pairs] - common.sum(1))[:_SEEDS]]


def _likeliest(
    sightings: Sightings, seeds: np.ndarray, scales: np.ndarray, voters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the seed whose skeleton is most like a person's and best supported by the `voters`, and that skeleton."""
    # Either sighting of a seed may be the one whose sides are confused.
    unchanged = SWAPS[[0] * len(SWAPS)]
    orders = np.stack([np.concatenate([SWAPS, unchanged[1:]]), np.concatenate([unchanged, SWAPS[1:]])])
    rays = sightings.rays[seeds[:, :, None, None], orders[:, None]]
    origins = sightings.origins[seeds][:, :, None]
    skeletons, _, gaps = _meet_with_gaps(origins, rays)
    skeletons[agreement(gaps / 2 / scales[:, None, None]) < _LEAST_AGREEMENT] = np.nan
    votes = _votes(sightings[voters], skeletons, scales[:, None, None, None])[0]
    support = np.maximum.reduceat(votes, np.unique(sightings.view[voters], return_index=True)[1], axis=-1).sum(-1)
    support -= _DISPROPORTION_COST * anatomy.disproportion(skeletons) ** 2
    support -= _CONTORTION_COST * anatomy.contortion(skeletons)
    best = np.unravel_index(support.argmax(), support.shape)
    return seeds[:, best[0]], skeletons[best]


def _grow(sightings: Sightings, candidates: np.ndarray, skeleton: np.ndarray, scale: float) -> _Match | None:
    """Gathers each view's best sighting of a skeleton, and triangulates them all."""
    others, match, chosen = sightings[candidates], None, None
    for _ in range(_ROUNDS):  # The whole skeleton knows joints that its seed lacked.
        votes, swaps = _votes(others, skeleton, scale)
        ranked = np.argsort(-votes)[: np.count_nonzero(votes)]
        rows = ranked[np.sort(np.unique(others.view[ranked], return_index=True)[1])]
        if len(rows) < 2 or chosen == (chosen := set(zip(rows, swaps[rows], strict=True))):
            break
        # Where most views would have to change sides, it is the skeleton that has them wrong.
        orders = SWAPS[swaps[rows]]
        outvoted = np.mean(orders != SWAPS[0], 0) > 0.5
        person = others[rows].reordered(np.where(outvoted, MIRROR[orders], orders))
        match = _Match(candidates[rows], person, triangulate_robustly(person, scale), scale)
        skeleton = match.skeleton.points
    return match


def _votes(sightings: Sightings, skeletons: np.ndarray, scale: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Returns each sighting's support for each skeleton, 0 if it shows someone else, and which of `SWAPS` it needs."""
    earned, possible = np.zeros((2, *skeletons.shape[:-2], len(sightings), len(SWAPS)))
    swapped = np.arange(17) != SWAPS
    for joints, uses in ((np.arange(17), ~swapped), (MIRROR, swapped)):
        errors = sightings.misses(skeletons[..., joints, :]) / scale
        earned += (sightings.weights * agreement(errors)) @ uses.T
        possible += (sightings.weights * (errors >= 0)) @ uses.T
    # A swap earns nothing by bringing more points into the comparison.
    gains = earned - possible * (earned / possible.clip(min=1e-9)).max(-1, keepdims=True)
    costs = _SWAP_COST * swapped.any(1) * sightings.weights.max(1, keepdims=True)
    swaps = (gains - costs).argmax(-1)[..., None]
    earned, possible = (np.take_along_axis(values, swaps, -1)[..., 0] for values in (earned - costs, possible))
    return earned * (earned > _LEAST_AGREEMENT * possible), swaps[..., 0]


def _is_real(match: _Match, accepted: Sequence[_Match]) -> bool:
    """Tells a person from an echo of one already found, and from strangers whose rays happen to cross."""
    points, noise = match.skeleton.points, match.skeleton.noise
    if np.sum(~np.isnan(points[:, 0])) < FEWEST_POINTS or not anatomy.body_scale(points) > 0:
        return False
    for other in accepted:
        if anatomy.quantile(anatomy.length(points - other.skeleton.points)) < _SAME_PLACE * other.scale:
            return False
    if len(match.rows) > 2:
        return True
    if accepted:
        usual = max(other.skeleton.noise for other in accepted)
        size = match.scale / accepted[0].scale
        if noise > _PAIR_NOISE_RATIO * usual + _NOISE_MARGIN or max(size, 1 / size) > _GREATEST_SIZE_RATIO:
            return False
    return bool(noise < _PAIR_NOISE and anatomy.disproportion(points) < _PAIR_DISPROPORTION)


def _found(match: _Match, cameras: Sequence[Camera], origin: np.ndarray) -> Found:
    person, points = match.person, match.skeleton.points
    observed, trust = np.zeros((len(cameras), 17, 3)), np.zeros((len(cameras), 17))
    observed[person.view], trust[person.view] = person.observed, match.skeleton.trust
    votes = np.sum(person.weights * agreement(person.misses(points) / match.scale)) / 17
    boxes = np.full((len(cameras), 4), np.nan)
    for view in person.view:
        boxes[view] = _box(cameras[view], points + origin, observed[view])
    hint = Hint(boxes, anatomy.centre(points) + origin)
    return Found(observed, points + origin, float(-np.expm1(-votes)), hint, trust)


def _box(camera: Camera, points: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Encloses a ball about each keypoint, and about those within a limb's length that only this view shows."""
    known = ~np.isnan(points[:, 0])
    centres = camera.from_world(points[known]) / anatomy.body_scale(points)
    rims = centres + _REACH[known, None] * np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])[:, None]
    outline = project(rims, camera.intrinsics, camera.lens)
    metre, outline = np.median(anatomy.length(outline[0] - outline[1]) / (2 * _REACH[known])), outline.reshape(-1, 2)
    lone = ~known & (observed[:, 2] > 0)
    lone &= anatomy.length(observed[:, None, :2] - outline).min(1) < _LIMB * metre
    margins = metre * _REACH[lone, None]
    corners = np.concatenate([outline, observed[lone, :2] - margins, observed[lone, :2] + margins])
    return np.concatenate([corners.min(0), corners.max(0)])
