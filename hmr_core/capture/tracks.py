"""The tracks of a whole clip or take, and one shape for each. Frames are read in passes, and never held."""

import array
import collections
from collections.abc import Callable, Container, Iterable, Iterator
from operator import itemgetter

import numpy as np
from jaxtyping import Float

from hmr_core.capture.fragments import SIGHTING, join_fragments, sighted
from hmr_core.capture.tracking import Tracker
from hmr_core.io.journal import Columns, Entry, stacked

ASSUMED_FRAME_RATE = 30.0
"""Turns frame numbers into times for footage that states no rate."""

_SHAPE_FRAMES = 32
_BLINK = 0.15  # seconds: the longest gap in a fragment of a track


def seconds(entry: Entry) -> float:
    return entry.frame / ASSUMED_FRAME_RATE if entry.time is None else entry.time


class Tracks:
    """Iterates over the frames with each row's `track`, keeping only a few bytes for each row in memory.

    One camera loses people whenever they cross, so its tracks are followed only across blinks, and the fragments are
    joined with hindsight. Those that last but a moment and join no track are flickers, and take the last numbers.

    Args:
        entries: The frames in order, with `keypoints3d` and `score`. They are read several times.
        one_camera: Whether the people are in one camera's frame.
        cuts: The frames that begin a new shot.
        first: The lowest number to give.

    Attributes:
        lasting: The tracks that are not flickers.
        end: The number after the last.
    """

    def __init__(
        self, entries: Iterable[Entry], *, one_camera: bool = False, cuts: Container[int] = (), first: int = 0
    ) -> None:
        self._entries = entries
        tracker = Tracker(one_camera=True, patience=_BLINK) if one_camera else Tracker()
        followed, scores, sightings, times = array.array("q"), array.array("f"), bytearray(), array.array("d")
        shot = 0
        for entry in entries:
            if entry.frame in cuts:
                tracker.cut()
                shot += 1
            keypoints3d = entry.columns.get("keypoints3d", np.zeros((0, 17, 3)))
            followed.extend(tracker.update(seconds(entry), keypoints3d).tolist())
            scores.extend(entry.columns.get("score", ()))
            times.append(seconds(entry))
            if one_camera:
                sightings += sighted(seconds(entry), shot, keypoints3d, tracker.noise).tobytes()
        numbers, self._scores = np.asarray(followed), np.asarray(scores)
        flickers = np.zeros(numbers.max(initial=-1) + 1, bool)
        if one_camera and len(numbers):
            numbers, flickers = join_fragments(numbers, np.frombuffer(sightings, SIGHTING), np.asarray(times))
        self._numbers = first + np.argsort(np.argsort(flickers, kind="stable"))[numbers]
        self.lasting, self.end = range(first, first + int((~flickers).sum())), first + len(flickers)

    def __iter__(self) -> Iterator[Entry]:
        for entry, rows in _with_rows(self._entries):
            yield entry.updated(track=self._numbers[rows]) if len(entry) else entry

    def without_flickers(self) -> Iterator[Entry]:
        return (entry.selected(entry.columns["track"] < self.lasting.stop) if len(entry) else entry for entry in self)

    def shapes(
        self,
        betas_of: Callable[[Columns], Float[np.ndarray, "rows betas"]] = itemgetter("betas"),
        entries: Iterable[Entry] | None = None,
    ) -> dict[int, np.ndarray]:
        """Returns each lasting track's median shape over the best frame from each stretch of it.

        A joint fit would take a detector's constant bias for ever stronger evidence, and inflate the body to suit.

        Args:
            betas_of: Gives the shapes of some rows of one track.
            entries: The same frames and rows at a later stage, to be read in place of the tracked ones.
        """
        chosen = np.zeros(len(self._numbers), bool)
        by_track = np.split(np.argsort(self._numbers, kind="stable"), np.bincount(self._numbers).cumsum())
        for own in by_track[self.lasting.start : self.lasting.stop]:
            for stretch in np.array_split(own, min(_SHAPE_FRAMES, len(own))):
                chosen[stretch[self._scores[stretch].argmax()]] = True
        wanted, samples, shapes = np.bincount(self._numbers[chosen]), collections.defaultdict(list), {}
        for entry, rows in _with_rows(self._entries if entries is None else entries):
            for row in np.flatnonzero(chosen[rows]).tolist():
                track = int(self._numbers[rows][row])
                samples[track].append(entry.selected([row]))
                if len(samples[track]) == wanted[track]:
                    shapes[track] = np.nanmedian(betas_of(stacked(samples.pop(track))), 0)
        return shapes


def _with_rows(entries: Iterable[Entry]) -> Iterator[tuple[Entry, slice]]:
    end = 0
    for entry in entries:
        end += len(entry)
        yield entry, slice(end - len(entry), end)
