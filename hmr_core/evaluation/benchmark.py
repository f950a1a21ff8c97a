"""What a benchmark is, and the loop that runs one."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import jax

from hmr_core.evaluation.report import Picture, Report, picture_of
from hmr_core.geometry.affine import Image
from hmr_core.io import results
from hmr_core.io.photos import OVERLAYS
from hmr_core.pipeline import run_predictor
from hmr_core.render.overlay import draw_views
from hmr_core.scene import People, Predictor, Scene, SceneSource
from hmr_core.subjects import Seen, overlap
from smpl_jax.errors import InputError

_PICTURES_IN_PAGE = 12


class Benchmark(Protocol):
    """Scenes, and a way to score what is found in them."""

    @property
    def title(self) -> str: ...

    @property
    def scenes(self) -> SceneSource: ...

    @property
    def subjects(self) -> Seen:
        """Whom the scenes show."""

    @property
    def wording(self) -> Mapping[str, tuple[str, str]]:
        """The label and meaning of each metric that does not have its usual ones."""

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
    scenes, model, started = benchmark.scenes, predictor.describe(), time.perf_counter()
    writer: results.ResultsWriter | results.RigResultsWriter = results.ResultsWriter(predictor)
    if len(scenes[0].views) > 1:
        writer = results.RigResultsWriter(predictor.body, model, cameras=None, up=scenes[0].up, frame_rate=None)
    pictures: list[Picture] = []
    for found in run_predictor(predictor, scenes.__getitem__, range(len(scenes)), out / OVERLAYS, overlay_count):
        if isinstance(found, InputError):
            raise found  # a score that left the image out would not be the benchmark's
        scene = found.scene
        benchmark.add(scene, found.people)
        if isinstance(writer, results.RigResultsWriter):
            cameras = {view.source: view.camera for view in scene.views if view.camera}
            writer.add(scene.key.sequence, scene.key.frame, None, found.people, cameras)
        else:
            writer.add(scene.views[0], found.people)
        if found.overlay is not None and len(pictures) < _PICTURES_IN_PAGE:
            pictures.append(picture_of(*_plain(scene, predictor), found.overlay))
        on_scene()
    run = {
        "body": predictor.body.fingerprint.name,
        "device": jax.devices()[0].device_kind,
        "seconds": round(time.perf_counter() - started, 1),
    }
    flags = [
        f"Overlap: training saw {', '.join(subjects) or 'a dataset named'}{' of' * bool(subjects)} {dataset}, "
        "as this benchmark does. These may not be scores on unseen people."
        for dataset, subjects in overlap(model.get("trained_on", {}), benchmark.subjects).items()
    ]
    report = Report(
        benchmark.title, benchmark.metrics(), benchmark.protocol(), model | run, pictures, flags, benchmark.wording
    )
    writer.write(out / results.FILE_NAME)
    report.write(out)
    return report


def _plain(scene: Scene, predictor: Predictor) -> tuple[str, Image]:
    """Returns a scene's caption, and its picture without meshes."""
    images, names = [view.load() for view in scene.views], [view.source for view in scene.views]
    if len(images) == 1:
        return names[0], images[0]
    return f"Scene {scene.key.frame}", draw_views(images, scene.cameras(), None, predictor.body.faces, names)


def share(part: float, whole: float) -> float:
    """Returns a ratio that is 0, not undefined, when there was nothing to count."""
    return part / whole if whole else 0.0
