"""Predictions saved as they come, so that an evaluation that was stopped carries on where it was."""

import json
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.evaluation import folder
from hmr_core.evaluation.benchmark import Benchmark, lightened
from hmr_core.evaluation.predictions import ResultsFile
from hmr_core.io import results
from hmr_core.io.atomic import replacing
from hmr_core.io.text import parse_file
from hmr_core.scene import People, Predictor, Scene
from smpl_jax.errors import InputError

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
        self._out, self._predictor, self._benchmark = out, predictor, benchmark
        self._folder, unfinished = out / folder.UNFINISHED, bool(folder.unfinished_parts(out))
        change = self._change_since(identity) if unfinished else ""
        if change and not overwrite:
            raise InputError(f"{out} holds an unfinished evaluation, but {change} changed since. {_AFRESH}")
        folder.claim(out, overwrite, resuming=unfinished and not change)
        with replacing(self._folder / _IDENTITY) as partial:
            partial.write_text(json.dumps(identity))
        self.seconds: list[float] = []
        self._waiting: list[tuple[int, Scene, People, float]] = []
        self._saved_at = time.monotonic()

    def earlier(self) -> Iterator[tuple[Scene, People]]:
        """Yields what an earlier process found."""
        for path in folder.unfinished_parts(self._out):
            part = self._opened(path)
            for seconds in part.meta["seconds"]:
                scene = self._benchmark.scenes[len(self.seconds)]
                self.seconds.append(seconds)
                yield scene, part.people(scene, *self._benchmark.source_of(scene))

    def add(self, scene: Scene, people: People, seconds: float) -> None:
        self._waiting.append((len(self.seconds), *lightened(scene, people), seconds))
        self.seconds.append(seconds)
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        """Writes the scenes since the last part as another."""
        if not self._waiting:
            return
        numbers, scenes, found, seconds = zip(*self._waiting, strict=True)
        check = {"scene": numbers[-1], "pixels": _pixels(self._benchmark.scenes[numbers[-1]])}
        self._written(scenes, found).write(self._folder / f"{numbers[0]:09d}.npz", seconds=seconds, check=check)
        self._waiting, self._saved_at = [], time.monotonic()

    def join(self) -> ResultsFile:
        """Writes the whole results file, with what is needed to score it again alike."""
        path, contents = self._out / results.FILE_NAME, self._benchmark.contents
        scored: dict[str, Any] = {"benchmark": self._benchmark.options, "point_indices": contents.indices}
        scored["regressors"] = sorted((contents.body or self._predictor.body).supplied_regressors)
        results.join_results(folder.unfinished_parts(self._out), path, without=("seconds", "check"), **scored)
        return self._opened(path)

    def forget(self) -> None:
        shutil.rmtree(self._folder)

    def _opened(self, path: Path) -> ResultsFile:
        stored = ResultsFile(path, trusted=True)
        stored.complete(self._predictor.body, (), rig=self._benchmark.contents.rig)
        return stored

    def _written(
        self, scenes: Sequence[Scene], found: Sequence[People]
    ) -> results.ResultsWriter | results.RigResultsWriter:
        predictor, benchmark = self._predictor, self._benchmark
        if not benchmark.contents.rig:
            writer = results.ResultsWriter(predictor)
            for scene, people in zip(scenes, found, strict=True):
                writer.add(scene.views[0], people)
            return writer
        rig = results.RigResultsWriter(
            predictor.body, predictor.describe(), cameras=None, up=scenes[0].up, frame_rate=None
        )
        for scene, people in zip(scenes, found, strict=True):
            # A dataset states its own cameras, and repeating them for every frame would outweigh the rows.
            cameras = {view.source: view.camera for view in scene.views if view.camera and benchmark.unit == "scenes"}
            rig.add(*benchmark.source_of(scene), None, people, cameras)
        return rig

    def _change_since(self, identity: dict[str, Any]) -> str:
        """Names what differs from the unfinished evaluation. Images are checked by a sample: the last of each part."""
        then = parse_file(self._folder / _IDENTITY, json.loads, "the record of an unfinished evaluation")
        if changed := [name for name in then | identity if then.get(name) != identity.get(name)]:
            return " and ".join(f"the {name}" for name in changed)
        checks = (results.load_results(path)[1]["check"] for path in folder.unfinished_parts(self._out))
        same = all(_pixels(self._benchmark.scenes[check["scene"]]) == check["pixels"] for check in checks)
        return "" if same else "the images"


def _pixels(scene: Scene) -> int:
    return zlib.crc32(np.ascontiguousarray(scene.views[0].load()).data)
