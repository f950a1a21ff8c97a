"""What files each format makes of a recording."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.evaluation.posing import Poser
from hmr_core.export.bvh import write_bvh
from hmr_core.export.destination import Output
from hmr_core.export.glb import write_glb
from hmr_core.export.recording import Recording, Source, Stage
from hmr_core.export.tracks import Track, tracks_of
from hmr_core.export.trc import write_trc
from smpl_jax import BodyModel, to_trimesh
from smpl_jax.motion import Motion, write_amass, write_smpl

SMPL_FORMATS = ("amass", "smpl")
"""Those whose parameters every reader takes for SMPL's."""


@dataclasses.dataclass(frozen=True, eq=False)
class Export:
    """A recording whose parameters are `body`'s, to be written in one of the 3D formats.

    Attributes:
        rate: Frames per second to resample to, which is also the rate of a source that has none.
        gender: Of `body`, for the formats that state it.
    """

    recording: Recording
    body: BodyModel
    format: str
    rate: float | None = None
    gender: str = "neutral"

    @property
    def stage(self) -> Stage:
        return self.recording.stage.with_z_up() if self.format == "amass" else self.recording.stage

    def describe(self) -> dict[str, Any]:
        unit = "cm" if self.format == "bvh" else "m"
        return {"format": self.format, "unit": unit, "body": self.body.fingerprint.name, **self.stage.describe()}

    def outputs(self, *, together: bool = False) -> list[Output]:
        """Returns the files. Only a GLB can hold all sources `together`."""
        if self.format in ("obj", "ply"):
            return [mesh for source in self.recording.sources for mesh in self._meshes(source)]
        scenes = [(source, self._tracks(source, self.rate)) for source in self.recording.sources]
        if self.format != "glb":
            return [self._motion(track.steady(self.rate)) for _, tracks in scenes for track in tracks]
        if self.rate:
            scenes = [(source, [t.resampled(self.rate) if t.rate else t for t in own]) for source, own in scenes]
        write = functools.partial(write_glb, body=self.body, stage=self.stage)
        if together:
            return [Output("people", functools.partial(write, scenes=scenes))]
        return [Output(s.name, functools.partial(write, scenes=[(s, own)]), {"source": s.name}) for s, own in scenes]

    def _tracks(self, source: Source, rate: float | None) -> list[Track]:
        return tracks_of(self.recording.people, source, self.body, self.stage, rate)

    @functools.cached_property
    def _poser(self) -> Poser:
        return Poser(self.body)

    def _motion(self, track: Track) -> Output:
        def motion() -> Motion:
            return Motion(track.rotvecs, track.transl(self.body), track.rate or 1.0, track.shape, self.gender)

        writers: dict[str, Callable[[Path], None]] = {
            "bvh": lambda path: write_bvh(path, track, self.body),
            "trc": lambda path: write_trc(path, track, self._poser, f"{track.name}.trc"),
            "amass": lambda path: write_amass(path, motion()),
            "smpl": lambda path: write_smpl(path, motion()),
        }
        facts = {"source": track.source, "track": track.number, "frames": len(track), "frame_rate": track.rate}
        return Output(f"{track.source}_{track.name}", writers[self.format], facts | {"start": float(track.times[0])})

    def _meshes(self, source: Source) -> Iterator[Output]:
        """A mesh for each person in each recorded frame, or in each frame of `rate` in which they are there."""
        photo, timed = len(source.frames) == 1, source.times is not None or (self.rate and len(source.frames) > 1)
        for track in self._tracks(source, self.rate or 1.0):
            track = track.resampled(self.rate) if self.rate and not photo else track
            slack = 0.5 / self.rate if self.rate else 0
            present = np.searchsorted(track.spans.ravel() - slack, track.times, side="right") % 2
            transl = track.transl(self.body)
            for row in np.flatnonzero(present):
                frame = int(track.frames[row])
                facts = {"source": source.name, "track": track.number, "frame": frame}
                yield Output(
                    f"{source.name}_{track.name}" + ("" if photo else f"_{frame:06d}"),
                    functools.partial(self._write_mesh, track.rotvecs[row], track.betas[row], transl[row]),
                    facts | {"time": float(track.times[row]) if timed else None},
                )

    def _write_mesh(self, rotvecs: np.ndarray, betas: np.ndarray, transl: np.ndarray, path: Path) -> None:
        posed = self._poser.mesh(betas=betas, global_orient=rotvecs[0], body_pose=rotvecs[1:].ravel())
        options = {"header": "hmr-jax: metres, y up", "digits": 6} if self.format == "obj" else {}
        to_trimesh(np.asarray(posed.vertices) + transl, self.body.faces).export(path, self.format, **options)
