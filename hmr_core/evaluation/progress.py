"""Predictions saved as they come, so that an evaluation that was stopped carries on where it was."""

import json
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.evaluation import folder
from hmr_core.evaluation.benchmark import Benchmark
from hmr_core.evaluation.predictions import ResultsFile
from hmr_core.io import results
from hmr_core.io.atomic import replacing
from hmr_core.io.text import parse_file
from hmr_core.scene import People, Predictor, Scene
from smpl_jax.errors import InputError

FOLDER = ".unfinished"
SAVE_SECONDS = 15.0
_IDENTITY = "identity.json"
_AFRESH = "Choose another --out, or add --overwrite to start again."


class Progress:
    """Parts of a results file, which together cover a benchmark's first scenes.

    Args:
        identity: All that the predictions depend on, by the names under which a change is reported.
        overwrite: Whether a report, or the parts of another evaluation, may be deleted.

    Attributes:
        seconds: The predictor's time for each scene so far. Negative for the first call of each process.
    """

    def __init__(
        self, out: Path, predictor: Predictor, benchmark: Benchmark, identity: dict[str, Any], overwrite: bool
    ) -> None:
        self._out, self._folder, self._predictor, self._benchmark = out, out / FOLDER, predictor, benchmark
        change = self._change_since(identity) if (self._folder / _IDENTITY).is_file() else None
        if change and not overwrite:
            raise InputError(f"{out} holds an unfinished evaluation, but {change} changed since. {_AFRESH}")
        folder.claim(out, overwrite or change == "")
        if change != "":
            shutil.rmtree(self._folder, ignore_errors=True)
            with replacing(self._folder / _IDENTITY) as partial:
                partial.write_text(json.dumps(identity))
        self.seconds: list[float] = []
        self._up = benchmark.scenes[0].up
        self._begin_part()

    def earlier(self) -> Iterator[tuple[Scene, People]]:
        """Yields what an earlier process found."""
        for path in self._parts():
            part = ResultsFile(path)
            part.complete(self._predictor.body, (), rig=self._benchmark.contents.rig)
            for seconds in part.meta["seconds"]:
                scene = self._benchmark.scenes[len(self.seconds)]
                self.seconds.append(seconds)
                yield scene, part.people(scene, *self._benchmark.source_of(scene))
        self._begin_part()

    def add(self, scene: Scene, people: People, seconds: float) -> None:
        if isinstance(self._writer, results.RigResultsWriter):
            # A dataset states its own cameras, and repeating them for every frame would outweigh the rows.
            own_rig = self._benchmark.unit == "scenes"
            cameras = {view.source: view.camera for view in scene.views if view.camera and own_rig}
            self._writer.add(*self._benchmark.source_of(scene), None, people, cameras)
        else:
            self._writer.add(scene.views[0], people)
        self.seconds.append(seconds)
        self._last = scene
        if time.monotonic() - self._begun >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self._last:
            check = {"scene": len(self.seconds) - 1, "pixels": _pixels(self._last)}
            self._writer.write(
                self._folder / f"{self._first:09d}.npz", seconds=self.seconds[self._first :], check=check
            )
            self._begin_part()

    def join(self, **more_meta: Any) -> Path:
        """Writes the whole results file."""
        path = self._out / results.FILE_NAME
        results.join_results(self._parts(), path, without=("seconds", "check"), **more_meta)
        return path

    def forget(self) -> None:
        shutil.rmtree(self._folder)

    def _parts(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.npz"))

    def _begin_part(self) -> None:
        predictor, self._first, self._begun = self._predictor, len(self.seconds), time.monotonic()
        self._last: Scene | None = None
        self._writer: results.ResultsWriter | results.RigResultsWriter = results.ResultsWriter(predictor)
        if self._benchmark.contents.rig:
            self._writer = results.RigResultsWriter(
                predictor.body, predictor.describe(), cameras=None, up=self._up, frame_rate=None
            )

    def _change_since(self, identity: dict[str, Any]) -> str:
        """Names what differs from the unfinished evaluation. Images are checked by a sample: the last of each part."""
        then = parse_file(self._folder / _IDENTITY, json.loads, "the record of an unfinished evaluation")
        if changed := [name for name in then | identity if then.get(name) != identity.get(name)]:
            return " and ".join(f"the {name}" for name in changed)
        checks = (results.load_results(path)[1]["check"] for path in self._parts())
        same = all(_pixels(self._benchmark.scenes[check["scene"]]) == check["pixels"] for check in checks)
        return "" if same else "the images"


def _pixels(scene: Scene) -> int:
    return zlib.crc32(np.ascontiguousarray(scene.views[0].load()).data)
