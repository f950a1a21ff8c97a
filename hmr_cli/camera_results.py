"""One camera's results files, made from the journals of its photos and clips: tracked, smoothed and joined."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmr_cli.other_body import Residuals
from hmr_core.capture.cuts import find_cuts
from hmr_core.capture.tracks import Tracks, seconds
from hmr_core.io import results
from hmr_core.io.footage import Footage
from hmr_core.io.journal import Entry, Journal
from hmr_core.io.streaming import StreamedResults
from hmr_core.scene import Predictor


@dataclasses.dataclass
class Recording:
    """A clip's progress. Iterating gives the frames that could be read.

    Attributes:
        found: What the network gave. Its notes hold each frame's `camera` and `thumbnail`, or `unreadable`.
        saved: Filled with the frames as the results file has them.
        footage: None for a live camera whose frames are not kept.
    """

    found: Journal
    saved: Journal
    footage: Footage | None = None
    frame_rate: float = 0.0
    truncated: bool = False

    def __iter__(self) -> Iterator[Entry]:
        return _readable(self.found)


class CameraResults:
    """Writes the files, and keeps what is to be said of them.

    Args:
        smooth: Whether clips are smoothed, with their raw results in a file beside.
        residuals: To be filled in, if the people were refitted.
    """

    def __init__(self, predictor: Predictor, smooth: bool, residuals: Residuals | None) -> None:
        self._predictor, self._smooth, self.residuals = predictor, smooth, residuals
        self.meta: dict[str, Any] = {"cameras": {}, "clips": {}, "unreadable": [], "smallest_height": None}
        self.people = self.photos = self.frames = self._next_track = 0

    def write(self, out: Path, scratch: Path, photos: Journal, clips: dict[str, Recording], **more: Any) -> None:
        """Writes `results.npz` into `out`, unless nothing could be read. `more` goes into its `meta`."""
        with StreamedResults(scratch, False) as final, StreamedResults(scratch, False) as raw:
            smoothed = self._smooth and any(any(True for _ in clip) for clip in clips.values())
            for journal in (photos, *(clip.found for clip in clips.values())):
                self.meta["unreadable"] += [each.notes["unreadable"] for each in journal if "unreadable" in each.notes]
            for entry in _readable(photos):
                entry = entry.updated(track=entry.columns["track"] + self._next_track) if len(entry) else entry
                self._next_track = self.people = self.people + len(entry)
                self.photos += 1
                final.add(self._noted(entry))
                if smoothed:
                    raw.add(entry)
            for source, clip in clips.items():
                self._add_clip(source, clip, final, raw)
            if not final.frames:
                return
            rates = {clip["frame_rate"] for clip in self.meta["clips"].values()}
            meta = results.camera_meta(self._predictor) | self.meta | more
            meta |= {"frame_rate": rates.pop() if len(rates) == 1 else None}
            meta |= self.residuals.meta() if self.residuals else {}
            if smoothed:
                raw.write(out / results.RAW_NAME, meta | {"smoothed": False})
            final.write(out / results.FILE_NAME, meta | {"smoothed": smoothed})

    def _add_clip(self, source: str, clip: Recording, final: StreamedResults, raw: StreamedResults) -> None:
        from hmr_core.capture.steadying import steadied  # slow to import, and photos do without

        clip.saved.clear()
        if not any(True for _ in clip):
            return
        cuts = find_cuts((entry.frame, seconds(entry), entry.notes["thumbnail"]) for entry in clip)
        self.meta["clips"][source] = {"frame_rate": clip.frame_rate, "cuts": cuts, "truncated": clip.truncated}
        tracks = Tracks(clip, one_camera=True, cuts=frozenset(cuts), first=self._next_track)
        self.people += len(tracks.lasting) if self._smooth else tracks.end - self._next_track
        self._next_track = tracks.end
        entries: Iterable[Entry] = tracks
        if self._smooth:
            for entry in tracks:
                raw.add(entry)
            entries = steadied(tracks.without_flickers(), self._predictor.body, tracks.shapes())
        for entry in entries:
            final.add(self._noted(entry))
            clip.saved.append(dataclasses.replace(entry, notes={}))
            self.frames += 1

    def _noted(self, entry: Entry) -> Entry:
        self.meta["cameras"][entry.source] = entry.notes["camera"]
        if len(entry):
            height = round(float(np.ptp(entry.columns["keypoints2d"], axis=1).max(1).min()), 1)
            self.meta["smallest_height"] = min(height, self.meta["smallest_height"] or height)
            if self.residuals:
                self.residuals.add(entry.columns["residual"])
        return entry


def _readable(journal: Journal) -> Iterator[Entry]:
    return (entry for entry in journal if "unreadable" not in entry.notes)
