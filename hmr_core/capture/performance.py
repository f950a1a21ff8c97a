"""A take's people through time: tracked as they are found, and then fitted with one shape for each track."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from hmr_core.capture.fitters import CHUNK, Betas, joined, selected
from hmr_core.capture.tracking import ASSUMED_FRAME_RATE, Tracker
from hmr_core.prefetch import core_count, prefetch
from hmr_core.scene import People

_SHAPE_FRAMES = 2 * CHUNK
_MOST_THREADS = 8


class Sighted(Protocol):
    """One person in one frame."""

    @property
    def keypoints3d(self) -> np.ndarray: ...

    @property
    def score(self) -> float | np.ndarray: ...


Row = TypeVar("Row", bound=Sighted)


class _Frame(NamedTuple, Generic[Row]):
    number: int
    tracks: list[int]
    rows: Sequence[Row]


class Performance(Generic[Row]):
    """Holds what was found in each frame until every track's shape can be judged from the whole of it.

    Args:
        source: The take's name.
        frame_rate: Of the frame numbers, if it is known.
        nobody: What an empty frame yields.
    """

    def __init__(self, source: str, frame_rate: float | None, nobody: People) -> None:
        self._source, self._frame_rate, self._nobody = source, frame_rate or ASSUMED_FRAME_RATE, nobody
        self._tracker = Tracker()
        self._frames: collections.deque[_Frame[Row]] = collections.deque()

    def add(self, frame: int, rows: Sequence[Row]) -> None:
        """Takes the people of the next frame, best first."""
        keypoints3d = np.reshape([row.keypoints3d for row in rows], (-1, 17, 3))
        self._frames.append(_Frame(frame, self._tracker.update(frame / self._frame_rate, keypoints3d).tolist(), rows))

    def bodies(self, fit: Callable[[Sequence[Row], Betas], People]) -> Iterator[tuple[int, People]]:
        """Yields each frame's number and people, in order, and forgets the frame.

        Args:
            fit: Turns up to `CHUNK` rows of one track into bodies, with the shape given or each with its own.
        """
        shapes = {track: _shape(rows, fit) for track, rows in _by_track(self._frames).items()}

        def fit_window(window: list[_Frame[Row]]) -> list[People]:
            fitted = {track: fit(rows, shapes[track]) for track, rows in _by_track(window).items()}
            singles = {track: iter(split(people)) for track, people in fitted.items()}
            return [self._labelled(frame, [next(singles[track]) for track in frame.tracks]) for frame in window]

        threads = min(core_count(), _MOST_THREADS)
        for window in prefetch(fit_window, self._windows(), threads=threads, ahead=threads):
            for people in window:
                yield self._frames.popleft().number, people

    def remaining(self: "Performance[People]") -> Iterator[tuple[int, People]]:
        """Yields the frames that `bodies` has not, as they were added: tracked, but each with a shape of its own."""
        while self._frames:
            frame = self._frames.popleft()
            yield frame.number, self._labelled(frame, frame.rows)

    def _windows(self) -> Iterator[list[_Frame[Row]]]:
        waiting = self._frames.copy()
        while waiting:
            yield [waiting.popleft() for _ in range(min(CHUNK, len(waiting)))]

    def _labelled(self, frame: _Frame, rows: Sequence[People]) -> People:
        if not rows:
            return self._nobody
        source, number = np.full(len(rows), self._source), np.full(len(rows), frame.number)
        return dataclasses.replace(joined(rows), source=source, frame=number, track=np.array(frame.tracks))


def split(people: People) -> list[People]:
    """Returns each person as a `People` of one row."""
    return [selected(people, [row]) for row in range(len(people))]


def _by_track(frames: Sequence[_Frame[Row]]) -> dict[int, list[Row]]:
    tracks = collections.defaultdict(list)
    for frame in frames:
        for track, row in zip(frame.tracks, frame.rows, strict=True):
            tracks[track].append(row)
    return tracks


def _shape(rows: Sequence[Row], fit: Callable[[Sequence[Row], Betas], People]) -> np.ndarray:
    """Returns the median shape of the best frame from each stretch of a track.

    A joint fit would take a detector's constant bias for ever stronger evidence, and inflate the body to explain it.
    """
    scores = np.ravel([row.score for row in rows])
    stretches = np.array_split(np.arange(len(rows)), min(_SHAPE_FRAMES, len(rows)))
    sample = [rows[stretch[scores[stretch].argmax()]] for stretch in stretches]
    shapes = [fit(sample[start : start + CHUNK], None).betas for start in range(0, len(sample), CHUNK)]
    return np.nanmedian(np.concatenate(shapes), 0)
