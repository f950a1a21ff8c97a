"""Gives each person one number for as long as they stay in sight, from a rig or from one camera."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from hmr_core.capture import anatomy
from hmr_core.geometry.camera import NEAR
from smpl_jax.errors import InputError

Points = Float[np.ndarray, "*people 17 3"]

WANDER, USUAL_SPEED = 0.4, 1.5
"""In metres a second: by how much a person's velocity usually changes in a second, and what it usually is."""
AGILITY_IN_VIEW = np.array([1, 1, 0.3])
"""Their share along each axis of `in_view`."""

_LAG_GAIN, _MOST_SWERVE = 0.4, 20.0
_POSE_MEMORY = 0.06  # seconds
_POSE_DRIFT = 0.3  # metres by which joints usually move about the body in a second
_POSE_WEIGHT = 2.0  # as how many independent measurements a pose counts
_TAILS = 6.0  # Student's degrees of freedom
_STRANGER = 14.0  # the cost past which one track is no better than another
_DOUBTFUL = 9.0  # the misfit at which one camera's track ends, since a break is mended later and a mistake is not
# One camera's depth is noisy, and scales with its focal length. So a change of depth counts as what it does to the
# image: being 10% further away is as far as 10% of this length to the side.
_DEPTH_AS_METRES = 1.5
# The usual errors in metres of a place along each axis and of a pose. They are learnt as the people are followed.
_FIRST_NOISE, _LEAST_NOISE, _NOISE_GAIN = np.array([0.05, 0.05, 0.05, 0.1]), np.array([0.02, 0.02, 0.02, 0.04]), 0.02
_SAME_PLACE, _SAME_POSE = 5.0, 1.7  # in usual errors, between two sightings of one person in one image


class _Gap(NamedTuple):
    """How two skeletons differ, in metres: by a shift, and by the mean distance that is left after it."""

    shift: Float[np.ndarray, "*pairs 3"]
    pose: Float[np.ndarray, "*pairs"]


@dataclasses.dataclass
class _Track:
    """A recent pose, and a Kalman filter of its place and velocity along each axis.

    Attributes:
        metres: The length of a unit of each axis, where the person is.
        lag: The recent mean of the metres by which they were not where they were expected.
    """

    time: float
    points: Points
    metres: Float[np.ndarray, " 3"]
    velocity: Float[np.ndarray, " 3"]
    covariance: Float[np.ndarray, "3 2 2"]
    lag: Float[np.ndarray, " 3"] = dataclasses.field(default_factory=lambda: np.zeros(3))

    def expected(self, time: float, patience: float) -> Points:
        return self.points + self.velocity * min(time - self.time, patience)

    def doubt(self, time: float, wander: np.ndarray, noise: np.ndarray) -> Float[np.ndarray, "3 2 2"]:
        # Noise averages out, so a lasting lag means that the person is swerving, or the camera is.
        dt, wander = time - self.time, wander * np.minimum(1 + (self.lag / noise) ** 4, _MOST_SWERVE)
        step, drift = np.array([[1, dt], [0, 1]]), np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        return step @ self.covariance @ step.T + wander[:, None, None] ** 2 * drift

    def move(self, time: float, points: Points, metres: np.ndarray, prior: np.ndarray, noise: np.ndarray) -> None:
        expected, gain = self.expected(time, np.inf), prior[..., 0] / (prior[:, :1, 0] + noise[:, None] ** 2)
        miss = _gap(points, expected, np.ones(3)).shift
        change = np.nan_to_num(points - miss - expected) * -np.expm1((self.time - time) / _POSE_MEMORY)
        self.points = np.where(np.isnan(expected), points - miss, expected + change) + gain[:, 0] * miss
        self.velocity = self.velocity + gain[:, 1] * miss
        self.lag = self.lag + _LAG_GAIN * (miss * metres - self.lag)
        self.time, self.metres, self.covariance = time, metres, prior - gain[..., None] * prior[:, None, 0]


class Tracker:
    """Matches people to where each track would be by now, had it kept its pose and its velocity.

    Args:
        one_camera: Whether people come from one camera and in its frame. Depth then counts for little, someone who is
            found twice starts no second track, and a track ends rather than take a doubtful match.
        patience: The seconds for which someone may go unseen and keep their number.
        reach: How far they may be from where they were expected, in metres.
        speed: How much further for each second since they were seen.
    """

    def __init__(
        self, *, one_camera: bool = False, patience: float = 1.0, reach: float = 0.6, speed: float = 4.0
    ) -> None:
        self._one_camera, self._patience, self._reach, self._speed = one_camera, patience, reach, speed
        self._agility, self._noise = AGILITY_IN_VIEW if one_camera else np.ones(3), _FIRST_NOISE
        self._tracks: dict[int, _Track] = {}
        self._count, self._time = 0, -np.inf

    @property
    def noise(self) -> Float[np.ndarray, " 3"]:
        """The metres by which a person's place has usually been wrong of late, along each axis."""
        return self._noise[:3]

    def cut(self) -> None:
        """Ends every track."""
        self._tracks = {}

    def update(self, time: float, keypoints3d: Points) -> Int[np.ndarray, " people"]:
        """Returns the track of each person of one frame. Call it for empty frames too.

        Args:
            time: In seconds, later than the last frame's.
            keypoints3d: Best first, in COCO's order and in metres; NaN where unknown.
        """
        if not time > self._time:
            raise InputError(f"Frames must be tracked in order of time, but {time:g} s follows {self._time:g} s.")
        # Someone who was in the last frame has not gone unseen, however long ago that was.
        oldest, self._time = min(time - self._patience, self._time), time
        self._tracks = {number: track for number, track in self._tracks.items() if track.time >= oldest}
        people = np.asarray(keypoints3d, np.float64)
        people, metres = in_view(people) if self._one_camera else (people, np.ones((len(people), 3)))
        assigned, distinct = np.full(len(people), -1), ~self._repeats(people, metres)
        if distinct.any() and self._tracks:
            assigned[distinct] = self._match(people[distinct], metres[distinct])
        for row in np.flatnonzero(assigned < 0):
            if distinct[row]:
                self._begin(people[row], metres[row])
            assigned[row], self._count = self._count, self._count + 1
        return assigned

    def _begin(self, person: Points, metres: np.ndarray) -> None:
        for number, track in list(self._tracks.items()):
            # It may be this person's, and the two would then take them in turns.
            rival = self._one_camera and track.time < self._time
            if rival and anatomy.length(_gap(person, track.points, metres).shift) < self._reach:
                del self._tracks[number]
        unsure = np.column_stack([self.noise, USUAL_SPEED * self._agility])[..., None] ** 2 * np.eye(2)
        self._tracks[self._count] = _Track(self._time, person, metres, np.zeros(3), unsure)

    def _repeats(self, people: Points, metres: np.ndarray) -> Bool[np.ndarray, " people"]:
        """Marks those who differ from a better sighting by no more than noise."""
        if not self._one_camera or len(people) < 2:
            return np.zeros(len(people), bool)
        gap = _gap(people[:, None], people, metres)
        alike = (anatomy.length(gap.shift / self.noise) < _SAME_PLACE) & (gap.pose < _SAME_POSE * self._noise[3])
        return np.tril(alike, -1).any(1)

    def _match(self, people: Points, metres: np.ndarray) -> Int[np.ndarray, " people"]:
        """Moves tracks to the people who are likeliest theirs, and returns each person's, or -1."""
        numbers, tracks, noise = list(self._tracks), list(self._tracks.values()), self._noise
        expected = np.array([track.expected(self._time, self._patience) for track in tracks])
        priors = np.array([track.doubt(self._time, WANDER * self._agility, self.noise) for track in tracks])
        unseen = np.array([self._time - track.time for track in tracks])
        gap = _gap(people[:, None], expected, np.array([track.metres for track in tracks]))
        spreads = noise**2 + np.column_stack([priors[..., 0, 0], (_POSE_DRIFT * unseen.clip(max=0.5)) ** 2])
        surprises = np.dstack([gap.shift, gap.pose]) ** 2 / spreads
        weights = np.array([1, 1, 1, _POSE_WEIGHT])
        misfits = unlikeliness(surprises) @ weights
        # The logarithm of the spread keeps a lost track, which could be anywhere, from taking a present one's person.
        costs = misfits + np.log(spreads / noise**2) @ weights / 2
        allowed = anatomy.length(gap.shift) < self._reach + self._speed * unseen
        allowed &= (misfits < _DOUBTFUL) | (not self._one_camera)
        assigned = np.full(len(people), -1)
        bounded = np.where(allowed, np.minimum(costs, _STRANGER + 0.01 * np.log1p(costs)), _STRANGER + 1)
        for row, slot in zip(*scipy.optimize.linear_sum_assignment(bounded), strict=True):
            if allowed[row, slot]:
                assigned[row] = numbers[slot]
                jitter = np.append(gap.shift[row, slot] - tracks[slot].lag, gap.pose[row, slot]) ** 2 / spreads[slot]
                self._noise = np.maximum(
                    self._noise * np.sqrt(1 + _NOISE_GAIN * (jitter.clip(max=9) - 1)), _LEAST_NOISE
                )
                tracks[slot].move(self._time, people[row], metres[row], priors[slot], noise[:3])
        return assigned


def in_view(points: Points) -> tuple[Points, Float[np.ndarray, "people 3"]]:
    """Returns what is tracked from one camera, directions and the logarithm of depth, and the metres in their units."""
    depths = points[..., 2:].clip(min=NEAR)
    depth = depths.mean(1)
    sizes = np.broadcast_to(np.log(depth)[:, None], depths.shape)
    metres = np.column_stack([depth, depth, np.full(len(points), _DEPTH_AS_METRES)])
    return np.concatenate([points[..., :2] / depths, sizes], -1), metres


def unlikeliness(squared_deviations: np.ndarray) -> np.ndarray:
    """Returns Student's negative log-likelihood, which forgives a wild value more than a Gaussian's does."""
    return (_TAILS + 1) / 2 * np.log1p(squared_deviations / _TAILS)


def _gap(points: Points, others: Points, metres: Float[np.ndarray, "*pairs 3"]) -> _Gap:
    """Compares the joints that both have, or else their centres."""
    offsets = (points - others) * metres[..., None, :]
    shared = ~np.isnan(offsets[..., :1])
    count, offsets = shared.sum(-2), np.where(shared, offsets, 0)
    shift = offsets.sum(-2) / count.clip(min=1)
    pose = (anatomy.length(offsets - shift[..., None, :]) * shared[..., 0]).sum(-1) / count[..., 0].clip(min=1)
    if not count.all():
        shift = np.where(count > 0, shift, (np.nanmean(points, -2) - np.nanmean(others, -2)) * metres)
    return _Gap(shift, pose)
