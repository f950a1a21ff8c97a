"""Measures the training loader: python benchmarks/loader.py {speed,memory} COCO_FILE.json"""

import argparse
import contextlib
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
import psutil

from bmp_jax.task import BmpTask
from hmr_cli.config_files import read_config
from hmr_cli.methods import typed_config
from hmr_core.bodies import BodyConfig
from hmr_core.nn.allocator import keep_freed_memory
from hmr_core.prefetch import core_count
from hmr_core.training.loader import batches
from hmr_core.training.task import Group, TrainConfig
from hmr_core.training.trainer import train

AUGMENTED = {"augment.flip": 0.5, "augment.zoom": "0.8,1.8", "augment.shift": 0.15, "augment.colour": 0.3}
AUGMENTED |= {"occlusion.placement": "keypoint"}
OPEN_BODY = {f"body.{name}": value for name, value in vars(BodyConfig()).items()}


def settings(variant: str, photos: Path, overrides: list[str], **others: Any) -> Any:
    values = AUGMENTED | OPEN_BODY | {"data.synthetic.weight": 0, "data.coco.annotations": photos} | others
    return typed_config(read_config(variant, [f"--config.{key}={value}" for key, value in values.items()] + overrides))


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children()]


def processor_seconds() -> list[float]:
    return [sum(process.cpu_times()[:2]) for process in family()]


def speed(task: BmpTask, batch_size: int, steps: int) -> None:
    print("| Loader | Examples a second | A second per core | Trainer's process, ms each | Memory, MB |")
    print("| --- | --- | --- | --- | --- |")
    counts = sorted({min(2**power, core_count()) for power in range(7)})
    for kind, count in itertools.product(("threads", "processes"), counts):
        config = TrainConfig(batch_size=batch_size, **{f"loader_{kind}": count})
        with contextlib.closing(batches(task, config, range(10**6))) as loader:
            for _ in range(3 + count // 2):  # until every worker has started, and nothing is left in store
                next(loader)
            began, spent = time.perf_counter(), processor_seconds()
            examples = sum(len(next(loader).image) for _ in range(steps * count))
            seconds = time.perf_counter() - began
            spent = [after - before for after, before in zip(processor_seconds(), spent, strict=True)]
            print(
                f"| {count} {kind} | {examples / seconds:.0f} | {examples / sum(spent):.0f} "
                f"| {1000 * spent[0] / examples:.1f} | {megabytes():.0f} |"
            )


def megabytes() -> float:
    """Counts pages that processes share once."""
    return sum(process.memory_full_info().pss for process in family()) / 1e6


class Brightness(BmpTask):
    """BMP's examples with a step that costs nothing."""

    def init(self, key: jax.Array) -> dict[str, Any]:
        return {"params": {"level": jnp.zeros(())}}

    def warm_start(self, variables: Any) -> Any:
        return variables

    def groups(self, params: Any) -> dict[str, Group]:
        return {"all": Group({"level": True}, optax.sgd(0.1), {"error": 1.0})}

    def loss(self, variables: Any, constants: Any, batch: Any, key: jax.Array) -> tuple[dict[str, Any], Any]:
        return {"error": (variables["params"]["level"] - batch.image.mean() / 255) ** 2}, {}

    def pictures(self, variables: Any) -> dict[str, Any]:
        return {}


def memory(config: Any) -> None:
    def report(step: int, _: Any) -> None:
        if step % 500 == 0:
            print(f"| {step} | {megabytes():.0f} |", flush=True)

    print("| Step | Memory of the trainer and its workers, MB |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        train(Brightness(config), config.train, Path(folder), on_step=report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Change BMP's settings with --config.KEY=VALUE.")
    parser.add_argument("measure", choices=("speed", "memory"))
    parser.add_argument("photos", type=Path, help="a file in COCO's keypoint format, beside its photos")
    parser.add_argument("--steps", type=int, default=20, help="timed for each worker")
    args, overrides = parser.parse_known_args()
    keep_freed_memory()
    if args.measure == "speed":
        config = settings("bmp:paper_synthetic", args.photos, overrides, **{"train.batch_size": 32})
        speed(BmpTask(config), config.train.batch_size, args.steps)
    else:
        run = {"train.steps": 5000, "train.batch_size": 2, "train.checkpoint_every": 1000, "train.loader_processes": 2}
        memory(settings("bmp:demo", args.photos, overrides, **run))


if __name__ == "__main__":
    main()
