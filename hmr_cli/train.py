"""Train a network. The same command line resumes a run that was stopped."""

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hmr_cli.status import DONE, FAILED, INTERRUPTED, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, metavar="FILE:VARIANT", help="such as configs/bmp.py:demo or bmp:demo"
    )
    parser.add_argument("--workdir", type=Path, required=True, metavar="DIR", help="the run folder")
    parser.epilog = "Change any setting with --config.KEY=VALUE, as in --config.train.steps=200."


def run(args: argparse.Namespace) -> int:
    from hmr_cli.config_files import read_config
    from hmr_cli.methods import build_task, typed_config
    from hmr_core.training.trainer import DivergedError, train

    config = typed_config(read_config(args.config, args.overrides))
    task = build_task(config)
    try:
        with _stop_requests() as stop, contextlib.closing(_Progress(config.train.steps)) as progress:
            step = train(task, config.train, args.workdir, on_step=progress.update, should_stop=stop.is_set)
    except DivergedError as error:
        complain(error)
        return FAILED
    if step < config.train.steps:
        print(f"Stopped and saved at step {step}. The same command goes on from there.")
        return INTERRUPTED
    print(f"Trained to step {step}. The run is in {args.workdir}.")
    return DONE


class _Progress:
    """A bar that starts after the first step, so that compilation does not spoil its estimate of the time left."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._bar: Any = None
        print("Preparing the network and compiling the step...", file=sys.stderr)

    def update(self, step: int, metrics: Mapping[str, float]) -> None:
        from tqdm import tqdm

        if self._bar is None:
            interval = 0.2 if sys.stderr.isatty() else 30
            self._bar = tqdm(
                total=self._steps, initial=step, unit="step", mininterval=interval, maxinterval=60, smoothing=0.02
            )
        self._bar.set_postfix_str(f"loss {metrics['loss']:.3f}", refresh=False)
        self._bar.update(step - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into a request to save and stop. A second one acts as usual."""
    stop = threading.Event()

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        stop.set()
        restore()

    earlier = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        restore()
