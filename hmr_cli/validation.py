"""For `train`: scores on one of `evaluate`'s benchmarks, by the same path that a weights file would take."""

import argparse
import dataclasses
import math
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hmr_cli import evaluate
from hmr_cli.contestants import prepare
from hmr_core import weights
from hmr_core.evaluation import catalogue
from hmr_core.evaluation.benchmark import Benchmark
from hmr_core.evaluation.wording import metric_of
from hmr_core.prefetch import prefetch
from hmr_core.scene import Scene
from hmr_core.training.validation import Scores
from smpl_jax.errors import InputError

SEED = 7919
"""Of the synthetic scenes, so that they are not the benchmark's own."""
# Those that count a missed person come first, or the best network might be one that finds only easy people.
_USUAL_METRICS = ("pck_all", "ap", "mpjpe")


class Validator:
    """The trainer's `Validate`, for a BMP or LMT run's config."""

    def __init__(self, config: Any) -> None:
        self._settings = settings = config.train.validation
        if config.method not in ("bmp", "lmt"):
            raise InputError(f"No benchmark scores a {config.method} run. Set train.validate_every to 0.")
        rig = config.method == "lmt"
        if settings.benchmark not in (names := ["synthetic", *["coco"] * (not rig), *catalogue.names(rig=rig)]):
            raise InputError(f"train.validation.benchmark must be one of: {', '.join(names)}.")
        synthetic, own_file = settings.benchmark == "synthetic", Path(settings.data).is_file()
        if synthetic and (settings.split or settings.data or settings.images):
            raise InputError("train.validation.split, .data and .images are a dataset's. Name it as .benchmark too.")
        if not (synthetic or own_file or settings.split):
            raise InputError(
                f"Name the split of {settings.benchmark} to validate on, with --config.train.validation.split=NAME. "
                "Weights that are chosen on a test split have no fair score there."
            )
        self._args = _arguments(config)
        # COCO's test labels are secret, so its val split is the one that is reported.
        reported = ("val",) if settings.benchmark == "coco" else ("test", "all")
        self._is_test = settings.split in reported
        if self._is_test:
            warnings.warn(
                f"The best weights will be chosen on {settings.benchmark}'s {settings.split} split, which papers "
                "report on. Their record will say so, and their scores there will be flagged.",
                stacklevel=1,
            )

    def __call__(self, network: weights.Weights, trial: bool = False) -> Scores:
        benchmark = self._scored(network, 1 if trial else self._settings.scenes)
        found = benchmark.metrics()
        names = [name for name in found if not benchmark.why_not(name)]
        metric = self._settings.metric or next((name for name in _USUAL_METRICS if name in names), "")
        if metric not in names:
            raise InputError(f"train.validation.metric must be one of: {', '.join(names)}; got {metric!r}.")
        values = {name: float(value) for name, value in found.items() if value is not None and math.isfinite(value)}
        protocol = {"title": benchmark.title, **dataclasses.asdict(self._settings)}
        subjects = {name: list(subjects) for name, subjects in benchmark.subjects.items() if self._is_test}
        return Scores(values, metric, metric_of(metric, benchmark.wording).higher_is_better, protocol, subjects)

    def _scored(self, network: weights.Weights, count: int) -> Benchmark:
        with tempfile.TemporaryDirectory() as folder:
            network.save(Path(folder, weights.FILE_NAME))
            try:
                contestant = prepare(folder, self._args)
            except InputError as error:
                raise InputError(f"train.validation: {str(error).replace(folder, 'this run')}") from None
        benchmark, scenes = contestant.benchmark, contestant.benchmark.scenes
        predictor: Any = contestant.method

        def load(index: int) -> Scene:
            scene = scenes[index]
            return dataclasses.replace(scene, views=tuple(view.loaded() for view in scene.views))

        indices = np.linspace(0, len(scenes), min(count, len(scenes)), endpoint=False, dtype=int)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a young network sees crowds
            for scene in prefetch(load, indices.tolist()):
                benchmark.add(scene, predictor.predict([scene.without_labels()])[0])
        return benchmark


def _arguments(config: Any) -> argparse.Namespace:
    """Returns the options that `evaluate` would be given."""
    settings, parser = config.train.validation, argparse.ArgumentParser()
    evaluate.add_arguments(parser)
    args = parser.parse_args(["run", "--benchmark", "synthetic", "--out", "."])
    args.benchmark, args.split = settings.benchmark, settings.split or None
    args.data, args.images = (Path(path) if path else None for path in (settings.data, settings.images))
    if settings.benchmark == "synthetic":
        args.scenes, args.seed = settings.scenes, SEED
    if config.method == "lmt":
        args.boxes = "dataset"
        args.single_view = config.single_view.source if config.model.network.visibility else None
    return args
