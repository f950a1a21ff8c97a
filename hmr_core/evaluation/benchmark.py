"""What a benchmark is, and the loop that runs one."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import jax

from hmr_core.evaluation.report import Picture, Report, picture_of
from hmr_core.io import results
from hmr_core.io.photos import OVERLAYS
from hmr_core.pipeline import run_predictor
from hmr_core.scene import People, Predictor, Scene, SceneSource
from smpl_jax.errors import InputError

_PICTURES_IN_PAGE = 12


class Benchmark(Protocol):
    """Scenes, and a way to score what is found in them."""

    @property
    def title(self) -> str: ...

    @property
    def scenes(self) -> SceneSource: ...

    def add(self, scene: Scene, people: People) -> None:
        """Scores one scene."""

    def metrics(self) -> dict[str, float | None]:
        """Returns the scores so far; None where there was nothing to average."""

    def protocol(self) -> dict[str, Any]:
        """Returns every choice that the scores depend on."""


def evaluate(
    predictor: Predictor,
    benchmark: Benchmark,
    out: Path,
    overlay_count: int,
    on_scene: Callable[[], Any] = lambda: None,
) -> Report:
    """Runs a benchmark, and writes the report, the predictions and the first scenes' overlays into `out`."""
    writer, started = results.ResultsWriter(predictor), time.perf_counter()
    pictures: list[Picture] = []
    scenes = benchmark.scenes
    for found in run_predictor(predictor, scenes.__getitem__, range(len(scenes)), out / OVERLAYS, overlay_count):
        if isinstance(found, InputError):
            raise found  # a score that left the image out would not be the benchmark's
        view = found.scene.views[0]
        benchmark.add(found.scene, found.people)
        writer.add(view, found.people)
        if found.overlay is not None and len(pictures) < _PICTURES_IN_PAGE:
            pictures.append(picture_of(view.source, view.load(), found.overlay))
        on_scene()
    run = {
        "body": predictor.body.fingerprint.name,
        "device": jax.devices()[0].device_kind,
        "seconds": round(time.perf_counter() - started, 1),
    }
    report = Report(benchmark.title, benchmark.metrics(), benchmark.protocol(), predictor.describe() | run, pictures)
    writer.write(out / results.FILE_NAME)
    report.write(out)
    return report


def share(part: float, whole: float) -> float:
    """Returns a ratio that is 0, not undefined, when there was nothing to count."""
    return part / whole if whole else 0.0
