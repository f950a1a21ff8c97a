"""Joins the fragments of one camera's tracks, knowing how each one ends and how every later one begins."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from hmr_core.capture.anatomy import LIMBS, length
from hmr_core.capture.tracking import AGILITY_IN_VIEW, USUAL_SPEED, WANDER, Points, in_view, unlikeliness

SIGHTING = np.dtype(
    [("time", "f8"), ("shot", "i4"), ("place", "3f4"), ("metres", "3f4"), ("noise", "3f4"), ("pose", "(12,2)f2")]
)
"""All that is kept of a row: its mean by `in_view`, the tracker's `noise` then, and its limbs about the mean."""

# In seconds: the longest flicker, the longest absence, and how much of a fragment shows how it begins or ends.
_FLICKER, _PATIENCE, _END = 0.11, 2.0, 0.5
_STRANGER = 20.0  # the cost of taking a fragment for someone new
_POSE_END, _LINGER = 0.2, 0.2  # seconds
_POSE_CHANGE, _POSE_WEIGHT = 0.1, 3.0  # metres at once and for each second more; as how many measurements
_ON_THE_WAY = 0.4  # metres between a flicker and the track whose gap it fills


class _Ends(NamedTuple):
    """The first or last moment of each fragment, from a line through its sightings there."""

    time: Float[np.ndarray, " fragments"]
    shot: Int[np.ndarray, " fragments"]
    metres: Float[np.ndarray, "fragments 3"]
    state: Float[np.ndarray, "fragments 3 2"]
    covariance: Float[np.ndarray, "fragments 3 2 2"]
    pose: Float[np.ndarray, "fragments 12 2"]


def sighted(time: float, shot: int, keypoints3d: Points, noise: Float[np.ndarray, " 3"]) -> np.ndarray:
    """Returns a `SIGHTING` of each of one frame's people."""
    points, metres = in_view(keypoints3d)
    rows = np.empty(len(points), SIGHTING)
    rows["time"], rows["shot"], rows["place"], rows["metres"], rows["noise"] = time, shot, points.mean(1), metres, noise
    rows["pose"] = ((points[:, LIMBS] - points.mean(1, keepdims=True)) * metres[:, None])[..., :2]
    return rows


def join_fragments(
    fragments: Int[np.ndarray, " rows"], sightings: np.ndarray, times: Float[np.ndarray, " frames"]
) -> tuple[Int[np.ndarray, " rows"], Bool[np.ndarray, " tracks"]]:
    """Returns each row's track, numbered from 0 in order of appearance, and which tracks are flickers.

    Args:
        fragments: Each row's, numbered likewise.
        sightings: A `SIGHTING` for each row, in order of time.
        times: Of all frames.
    """
    # In a clip of a few frames, or one of a few frames a second, nobody is seen for many.
    most = min(_FLICKER / np.median(np.diff(times)), len(times) / 4) if len(times) > 1 else 0
    brief = np.bincount(fragments)[fragments] <= most
    tracks = fragments.copy()
    if pieces := _grouped(fragments, ~brief):
        ends, starts = (
            _Ends(*map(np.array, zip(*(_end(sightings[rows], side) for rows in pieces), strict=True)))
            for side in (-1, 0)
        )
        chains = _chains(ends, starts)
        heads = np.unique(chains, return_index=True)[1]
        for rows, chain in zip(pieces, chains, strict=True):
            tracks[rows] = fragments[pieces[heads[chain]][0]]
    strays = np.flatnonzero(brief)
    when = sightings["time"][strays]
    for rows in _grouped(tracks, ~brief):
        during = strays[slice(*when.searchsorted(sightings["time"][rows[[0, -1]]] + (-_FLICKER, _FLICKER)))]
        during = during[brief[during] & (sightings["shot"][during] == sightings["shot"][rows[0]])]
        filling = during[_filling(sightings[rows], sightings[during])]
        tracks[filling], brief[filling] = tracks[rows[0]], False
    tracks = np.unique(tracks, return_inverse=True)[1]
    return tracks, np.bincount(tracks, brief) > 0


def _grouped(numbers: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(wanted)[np.argsort(numbers[wanted], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(numbers[rows])) + 1) if len(rows) else []


def _end(sightings: np.ndarray, side: int) -> tuple[np.ndarray, ...]:
    outermost = sightings[side]
    near = sightings[np.abs(sightings["time"] - outermost["time"]) <= _END]
    lags = near["time"] - outermost["time"]
    # The further a sighting is from the end, the more the person may have swerved since.
    weights = 1 / (outermost["noise"] ** 2 + (WANDER * AGILITY_IN_VIEW) ** 2 * np.abs(lags[:, None]) ** 3)
    line = np.column_stack([np.ones_like(lags), lags])
    information = np.einsum("ta,ti,tj->aij", weights, line, line)
    information[:, 1, 1] += (USUAL_SPEED * AGILITY_IN_VIEW) ** -2.0
    covariance = np.linalg.inv(information)
    state = np.einsum("aij,ta,tj,ta->ai", covariance, weights, line, near["place"] - outermost["place"])
    state[:, 0] += outermost["place"]
    # A network's errors linger, so they do not average out as the line's fit supposes.
    covariance = covariance + (outermost["noise"][:, None] / (1, _LINGER))[..., None] ** 2 * np.eye(2)
    return (
        outermost["time"],
        outermost["shot"],
        outermost["metres"],
        state,
        covariance,
        near["pose"][np.abs(lags) <= _POSE_END].mean(0, dtype=float),
    )


def _chains(ends: _Ends, starts: _Ends) -> Int[np.ndarray, " fragments"]:
    """Gives each fragment its likeliest successor or none, and returns the chain that each is then in."""
    count = len(ends.time)
    lows, highs = (starts.time.searchsorted(ends.time + wait, "right") for wait in (0, _PATIENCE))
    earlier = np.repeat(np.arange(count), highs - lows)
    later = np.concatenate([np.arange(low, high) for low, high in zip(lows, highs, strict=True)])
    costs = _costs(_Ends(*(field[earlier] for field in ends)), _Ends(*(field[later] for field in starts)))
    likely, own = costs < _STRANGER, np.arange(count)
    pairs = np.append(earlier[likely], own), np.append(later[likely], count + own)
    # The solver takes a weight of zero for no edge.
    weights = np.append(costs[likely], np.full(count, _STRANGER)) + 1 - costs.min(initial=0)
    choices = scipy.sparse.coo_array((weights, pairs)).tocsr()
    successors = scipy.sparse.csgraph.min_weight_full_bipartite_matching(choices)[1]
    joined = successors < count
    chains = scipy.sparse.coo_array((np.ones(joined.sum()), (own[joined], successors[joined])), (count,) * 2)
    return scipy.sparse.csgraph.connected_components(chains)[1]


def _costs(ends: _Ends, starts: _Ends) -> Float[np.ndarray, " pairs"]:
    """Returns how unlikely it is that someone went from each end's place and velocity to its start's."""
    dt = (starts.time - ends.time)[:, None]
    one = np.ones_like(dt)
    step = np.array([[one, dt], [0 * dt, one]]).transpose(2, 3, 0, 1)
    drift = np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]).transpose(2, 3, 0, 1)
    scales = np.column_stack([np.full(3, 0.05), WANDER * AGILITY_IN_VIEW])  # of a join that is as good as any
    spread = step @ ends.covariance @ step.mT + starts.covariance + scales[:, 1, None, None] ** 2 * drift
    miss = (starts.state[..., None] - step @ ends.state[..., None]) * ends.metres[..., None, None]
    surprises = (miss.mT @ np.linalg.solve(spread, miss))[..., 0, 0]
    costs = unlikeliness(surprises) + np.log(np.linalg.det(spread) / scales.prod(1) ** 2) / 2
    unlike = unlikeliness((length(ends.pose - starts.pose).mean(1) / _POSE_CHANGE / (1 + dt[:, 0])) ** 2)
    return np.where(ends.shot == starts.shot, costs.sum(1) + _POSE_WEIGHT * unlike, np.inf)


def _filling(track: np.ndarray, flickers: np.ndarray) -> Int[np.ndarray, " chosen"]:
    """Returns the flickers that lie on a track's way in frames that it lacks, at most one for each."""
    way = np.column_stack([np.interp(flickers["time"], track["time"], axis) for axis in track["place"].T])
    near = np.linalg.norm((flickers["place"] - way) * flickers["metres"], axis=1) < _ON_THE_WAY
    chosen = np.flatnonzero(near & ~np.isin(flickers["time"], track["time"]))
    return chosen[np.unique(flickers["time"][chosen], return_index=True)[1]]
