"""Running a benchmark on a predictor or on stored predictions, and writing its report folder."""

import dataclasses
import json
import platform
import shutil
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hmr_core.devices import devices
from hmr_core.evaluation import folder, ledger
from hmr_core.evaluation.benchmark import Benchmark
from hmr_core.evaluation.papers import Difference
from hmr_core.evaluation.pictures import Illustrator
from hmr_core.evaluation.predictions import ResultsFile
from hmr_core.evaluation.progress import Progress
from hmr_core.evaluation.report import Report
from hmr_core.evaluation.sharing import predict_scenes, predicted
from hmr_core.io import results
from hmr_core.io.atomic import replacing
from hmr_core.io.photos import OVERLAYS
from hmr_core.prefetch import core_count
from hmr_core.scene import People, Predictor, Scene
from hmr_core.subjects import overlap
from hmr_core.training import hosts

_TIMED_BATCHES = 20
_FEW_GROUPS = 10


@dataclasses.dataclass(frozen=True)
class Output:
    """Where and how a report is written.

    Attributes:
        overlays: How many of the first scenes get one.
        overwrite: Whether earlier output in the folder may be deleted.
        on_scene: Called as each scene is done.
    """

    folder: Path
    overlays: int = 24
    overwrite: bool = False
    on_scene: Callable[[], Any] = lambda: None


def identity_of(model: Mapping[str, Any], benchmark: Benchmark, files: Mapping[str, str]) -> dict[str, Any]:
    """Returns all that predictions depend on, given the method's description and the digests of its files."""
    body, options = benchmark.contents.body, dict(benchmark.options)
    identity = {
        **files,
        "method's settings": {name: value for name, value in model.items() if name not in ("weights", "results")},
        "body": body and [*dataclasses.astuple(body.fingerprint), *sorted(body.supplied_regressors)],
        "labels": options.pop("data", None),
        "benchmark's options": options,
    }
    return json.loads(json.dumps(identity, default=str))


def evaluate(
    predictor: Predictor,
    benchmark: Benchmark,
    output: Output,
    files: Mapping[str, str],
    batch_size: int = 1,
    without_flip: Predictor | None = None,
) -> Report:
    """Runs a predictor, from where it stopped if it has been run into this folder before.

    With several hosts, the first calls this and the others `assist`.

    Args:
        files: A digest of each file that the predictor was made of, by what to call it if it changes.
        batch_size: How many scenes the predictor is handed at once.
        without_flip: Is timed in place of a predictor that averages with the mirror image, as BMP's paper does it.
    """
    model, started = predictor.describe(), time.perf_counter()
    identity = identity_of(model, benchmark, files)
    with hosts.together():
        progress = Progress(output.folder, predictor, benchmark, identity, output.overwrite)
        for scene, people in progress.earlier():
            benchmark.add(scene, people)
            output.on_scene()
    resumed = len(progress.seconds)

    def take(scene: Scene, people: People, seconds: float) -> None:
        compiling = len(progress.seconds) < resumed + batch_size * jax.process_count()
        progress.add(scene, people, -seconds if compiling else seconds)
        benchmark.add(scene, people)
        output.on_scene()

    try:
        predict_scenes(predictor, benchmark.scenes, resumed, batch_size, take)
    finally:
        progress.save()

    with hosts.together():
        stored = progress.join()
        run = {"device": jax.devices()[0].device_kind, "seconds": round(time.perf_counter() - started, 1)}
        run |= {"resumed_after": f"{resumed} scenes"} if resumed else {}
        seconds = _time(without_flip, benchmark, batch_size) if without_flip else progress.seconds
        speed = _speed(seconds, benchmark, model, batch_size)
        speed |= {"flip": f"the scores use it; these times, of {len(seconds)} scenes, do not"} if without_flip else {}
        report = _finish(benchmark, stored, model | run, output, speed=speed, identity=identity)
        progress.forget()
    return report


def assist(predictor: Predictor, benchmark: Benchmark, batch_size: int = 1) -> None:
    """Predicts a host's share of the scenes for the first host's `evaluate`, and waits until the report is written."""
    with hosts.together():
        pass
    predict_scenes(predictor, benchmark.scenes, 0, batch_size, lambda *_: None)
    with hosts.together():
        pass


def evaluate_file(stored: ResultsFile, benchmark: Benchmark, output: Output, files: Mapping[str, str]) -> Report:
    """Scores stored predictions, which `ResultsFile.complete` has readied."""
    started, scenes, model = time.perf_counter(), benchmark.scenes, stored.describe()
    folder.claim(output.folder, output.overwrite)
    for index in range(len(scenes)):
        scene = scenes[index]
        benchmark.add(scene, stored.people(scene, *benchmark.source_of(scene)))
        output.on_scene()
    remarks: list[str] = []
    for doubt in stored.doubts(len(scenes)):
        warnings.warn(f"{stored.path}: {doubt}", stacklevel=1)
        (remarks if stored.covers(len(scenes)) else benchmark.flags).append(doubt)
    with replacing(output.folder / results.FILE_NAME) as partial:
        shutil.copyfile(stored.path, partial)
    run = {"trained_on": model.get("trained_on"), "seconds": round(time.perf_counter() - started, 1)}
    speed = {"prediction": "not measured: the predictions were read from a file"}
    identity = identity_of(model, benchmark, files)
    return _finish(benchmark, stored, model | run, output, remarks, speed=speed, identity=identity)


def _finish(
    benchmark: Benchmark,
    stored: ResultsFile,
    model: dict[str, Any],
    output: Output,
    remarks: Sequence[str] = (),
    **more: Any,
) -> Report:
    """`remarks` are shown as flags, but leave the scores comparable with a paper's."""
    errors, scores, details = benchmark.errors(), benchmark.scores(), benchmark.details()
    seen = overlap(model.get("trained_on") or {}, benchmark.subjects)
    flags = [
        f"Overlap: training saw {', '.join(subjects) or 'a dataset named'}{' of' * bool(subjects)} {dataset}, "
        "as this benchmark does. These may not be scores on unseen people."
        for dataset, subjects in seen.items()
    ]
    flags += benchmark.doubts()
    quotes = benchmark.quotes()
    if quotes and flags:
        quotes = quotes.unless(Difference("This run has the doubts that are flagged above"))
    if benchmark.unit == "sequences":
        more["by_sequence"] = errors.by(lambda key: f"{key.subject} {key.sequence}".strip(), scores)
        if len({key.subject for key in errors.groups}) > 1:
            more["by_subject"] = errors.by(lambda key: key.subject, scores)
    illustrator, metrics, body = Illustrator(benchmark, stored), benchmark.metrics(), benchmark.contents.body
    illustrator.write_overlays(output.folder / OVERLAYS, output.overlays)
    report = Report(
        benchmark.title,
        metrics,
        benchmark.protocol() | {"intervals": _interval_rule(len(errors.groups), benchmark.unit)},
        model | {"body": body and body.fingerprint.name},
        illustrator.pictures(details),
        [*remarks, *flags],
        benchmark.wording,
        left_out={name: reason for name in metrics if (reason := benchmark.why_not(name))},
        intervals=errors.intervals(scores),
        by_joint=dict(details.by_joint),
        pck_curves=dict(details.curves),
        pck_threshold=details.threshold,
        quoted=quotes,
        options=benchmark.options,
        **more,
    )
    report.write(output.folder)
    return report


def _interval_rule(count: int, unit: str) -> str:
    if count < 2:
        return f"none, since a bootstrap needs two or more {unit}"
    rule = f"{ledger.CONFIDENCE:.0%} bootstrap intervals over the {count} {unit}"
    rule += f" ({ledger.RESAMPLES} resamples, seed {ledger.SEED})"
    return rule + ", which are too few for them to be trusted" * (count < _FEW_GROUPS)


def _time(predictor: Predictor, benchmark: Benchmark, batch_size: int) -> list[float]:
    """Returns the first scenes' seconds, negative for the call that compiles."""
    numbers = range(min(len(benchmark.scenes), _TIMED_BATCHES * batch_size))
    found = predicted(predictor, benchmark.scenes, numbers, batch_size)
    return [-one.seconds if number < batch_size else one.seconds for number, one in enumerate(found)]


def _speed(seconds: Sequence[float], benchmark: Benchmark, model: Mapping[str, Any], batch_size: int) -> dict[str, Any]:
    times, views, device = np.array(seconds), benchmark.scenes[0].views, jax.devices()[0]
    warm: dict[str, Any] = {"median": np.median, "mean": np.mean} if (times > 0).any() else {}
    count, first_batches = min(len(devices()), batch_size), times[: batch_size * jax.process_count()]
    fitting = "included" if "fit" in model else "none: the method does not fit"
    return {
        **{f"{name}_seconds_per_scene": round(float(of(times[times > 0])), 4) for name, of in warm.items()},
        "first_call_seconds_with_compiling": round(float(-first_batches.sum() / jax.process_count()), 2),
        "timed": "from images in memory to meshes on the host, while threads read the next images",
        "fitting": fitting,
        "batch_size": batch_size,
        "first_scene": f"{len(views)} view{'s' * (len(views) > 1)} of {views[0].size[0]}x{views[0].size[1]} pixels",
        **({"network_input": "{}x{} pixels".format(*model["canvas"])} if "canvas" in model else {}),
        "hardware": f"{device.device_kind}, on a host with {core_count()} {platform.machine()} cores",
        **({"devices_per_host": count, "hosts": jax.process_count()} if count * jax.process_count() > 1 else {}),
        "jax": jax.__version__,
    }
