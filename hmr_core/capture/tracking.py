"""Gives each person one number for as long as they stay in sight."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from hmr_core.capture import anatomy
from smpl_jax.errors import InputError

ASSUMED_FRAME_RATE = 30.0
"""Turns frame numbers into times for footage that states no rate."""

_VELOCITY_SECONDS = 0.1
# Metres added to a track's distance for each second unseen, so that a lost track does not take a present one's person.
_STALENESS = 0.2


@dataclasses.dataclass
class _Track:
    time: float
    points: Float[np.ndarray, "17 3"]
    velocity: Float[np.ndarray, " 3"]
    first_time: float

    def expected(self, time: float, patience: float) -> np.ndarray:
        return self.points + self.velocity * min(time - self.time, patience)

    def move(self, time: float, points: np.ndarray) -> None:
        elapsed, shift = time - self.time, _offsets(points, self.points).mean(0)
        # Until a track is old enough to smooth over, its velocity is the mean so far.
        gain = max(-np.expm1(-elapsed / _VELOCITY_SECONDS), elapsed / (time - self.first_time))
        self.velocity = self.velocity + gain * (shift / elapsed - self.velocity)
        self.time, self.points = time, np.where(np.isnan(points), self.points + shift, points)


class Tracker:
    """Matches people to where each track would be by now, had it kept its pose and its velocity.

    Args:
        patience: The seconds for which someone may go unseen and keep their number.
        reach: How far they may be from where they were expected, in metres.
        speed: How much further for each second since they were seen.
    """

    def __init__(self, *, patience: float = 1.0, reach: float = 0.6, speed: float = 4.0) -> None:
        self._patience, self._reach, self._speed = patience, reach, speed
        self._tracks: dict[int, _Track] = {}
        self._count, self._time = 0, -np.inf

    def update(self, time: float, keypoints3d: Float[np.ndarray, "people 17 3"]) -> Int[np.ndarray, " people"]:
        """Returns the track of each person of one frame. Call it for empty frames too.

        Args:
            time: In seconds, later than the last frame's.
            keypoints3d: In COCO's order and in metres, in a frame that does not move; NaN where unknown.
        """
        if not time > self._time:
            raise InputError(f"Frames must be tracked in order of time, but {time:g} s follows {self._time:g} s.")
        # Someone who was in the last frame has not gone unseen, however long ago that was.
        oldest, self._time = min(time - self._patience, self._time), time
        self._tracks = {number: track for number, track in self._tracks.items() if track.time >= oldest}
        numbers, tracks = list(self._tracks), list(self._tracks.values())

        expected = [track.expected(time, self._patience) for track in tracks]
        distances = [[anatomy.length(_offsets(person, place)).mean() for place in expected] for person in keypoints3d]
        unseen = np.array([time - track.time for track in tracks])
        costs = np.reshape(distances, (len(keypoints3d), len(tracks)))
        allowed = costs < self._reach + self._speed * unseen
        # Leaving a person unmatched costs the same whichever track they are denied.
        ceiling = self._reach + (self._speed + _STALENESS) * unseen.max(initial=0)
        assigned = np.full(len(keypoints3d), -1)
        for person, slot in np.transpose(
            linear_sum_assignment(np.where(allowed, costs + _STALENESS * unseen, ceiling))
        ):
            if allowed[person, slot]:
                assigned[person] = numbers[slot]
                tracks[slot].move(time, keypoints3d[person])
        for person in np.flatnonzero(assigned < 0):
            self._tracks[self._count] = _Track(time, keypoints3d[person], np.zeros(3), time)
            assigned[person], self._count = self._count, self._count + 1
        return assigned


def _offsets(points: np.ndarray, others: np.ndarray) -> Float[np.ndarray, "joints 3"]:
    """Compares the joints that both have, or else their centres."""
    offsets = points - others
    shared = offsets[~np.isnan(offsets[:, 0])]
    return shared if len(shared) else (anatomy.centre(points) - anatomy.centre(others))[None]
