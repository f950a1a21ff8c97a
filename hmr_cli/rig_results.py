"""A take's results file, and what is to be said of it."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hmr_cli.other_body import Residuals
from hmr_cli.rig_options import Rig
from hmr_core.capture.fitters import BAD_RESIDUAL
from hmr_core.capture.reprojection import ReprojectionErrors
from hmr_core.io.journal import Entry
from hmr_core.io.streaming import StreamedResults
from hmr_core.io.video import Video

_IF_NETWORK_FINDS_NOBODY = (
    "The weights may not suit this footage: lower --threshold to see their best guess. Or the calibration has a "
    "mistake, such as its unit or swapped cameras, which --keypoints DIR would name."
)


class RigResults:
    """Writes files, and reports on the last one.

    Args:
        meta: What every file records.
        residuals: To be filled in, if the people were refitted.
    """

    def __init__(self, rig: Rig, meta: dict[str, Any], residuals: Residuals | None) -> None:
        self._rig, self.residuals = rig, residuals
        cut_short = [name for name, each in rig.take.footage.items() if isinstance(each, Video) and each.truncated]
        calibration = {"format": rig.calibration.format, "unit": rig.calibration.unit}
        self._meta = meta | {"calibration": calibration, "unreadable": [], "truncated": cut_short}
        self._reset()

    def write(
        self, path: Path, scratch: Path, entries: Iterable[Entry], *, complete: bool = True, smoothed: bool = False
    ) -> None:
        """Writes the frames, if there are any."""
        self._reset()
        with StreamedResults(scratch, in_world=True) as file:
            for entry in entries:
                file.add(entry)
                self._note(entry)
            meta = self._meta | {"complete": complete, "smoothed": smoothed, "bad_fits": self._bad_fits}
            meta |= {"reprojection_error": self._errors.summary()} | (self.residuals.meta() if self.residuals else {})
            if self.frames:
                file.write(path, meta)

    def report(self, threshold: float | None) -> None:
        if not self._rows:
            advice = f"Lower --threshold from {threshold:g}, or run" if threshold else "Run"
            advice = _IF_NETWORK_FINDS_NOBODY if self._rig.detections is None else f"{advice} hmr check on this take."
            warnings.warn(f"Nobody was seen by two cameras at once. {advice}", stacklevel=1)
            return
        width = max(map(len, [*self._rig.cameras, "camera"]))
        print(f"Reprojection error, in pixels:\n  {'camera':{width}}  median    mean  matched")
        for name, error in self._errors.summary().items():
            median, mean = ("-" if error[key] is None else f"{error[key]:.1f}" for key in ("median", "mean"))
            print(f"  {name:{width}}  {median:>6}  {mean:>6}  {error['matched']} of {self._rows}")
        if self._empty_frames:
            print(f"Nobody was found in {self._empty_frames} of {self.frames} frames.")
        if self._bad_fits:
            warnings.warn(
                f"{len(self._bad_fits)} of {self._rows} bodies lie over {100 * BAD_RESIDUAL:.0f} cm from their "
                f"points, first in frame {self._bad_fits[0]['frame']}. The results list them as bad_fits.",
                stacklevel=1,
            )

    def _reset(self) -> None:
        self._errors, self.residuals = (
            ReprojectionErrors(self._rig.cameras),
            self.residuals and Residuals(self.residuals.source),
        )
        self.frames = self._rows = self._empty_frames = 0
        self.tracks: set[int] = set()
        self._bad_fits: list[dict[str, int]] = []

    def _note(self, entry: Entry) -> None:
        self.frames, self._rows = self.frames + 1, self._rows + len(entry)
        if not len(entry):
            self._empty_frames += 1
            return
        people = entry.people
        self.tracks.update(people.track.tolist())
        self._errors.add(people, (self._rig.detections or {}).get(entry.frame, {}))
        if people.residual is not None:
            bad = people.track[~(people.residual < BAD_RESIDUAL)]
            self._bad_fits += [{"frame": entry.frame, "track": track} for track in bad.tolist()]
        if self.residuals:
            self.residuals.add(entry.notes["refit"])
