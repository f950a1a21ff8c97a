"""One row's contenders: warmed up, compared and then timed in turns."""

import collections
import contextlib
import functools
import itertools
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import tensor
from benchmarks.timing import PAUSE, one_round
from benchmarks.versus.contest import Call, Contest, peer_device
from benchmarks.versus.rows import EAGER, OURS, ROWS, Result, Settings, Stage

# On ‖theirs - ours‖ / ‖ours‖, by the type in which products are made.
_TOLERANCES = {"float32": 1e-3, "tf32": 2e-2, "bfloat16": 1e-1}
# Rounding flips a few ReLUs and absolute values, which changes gradients far more. Adam's first step then goes by their
# signs alone, after which PyTorch's gradient norms differ even from its own on another number of threads.
_TRAINING_FACTOR = 5
_MIN_ROUNDS = 2


class _OutOfPatience(BaseException):
    """Not an `Exception`, so that the compiler does not catch it."""


class Match:
    """Each contender's first two results are compared with ours. Whatever fails leaves a note, and the rest go on."""

    def __init__(self, row: str, contest: Contest, settings: Settings) -> None:
        self.trains, self._contest, self._settings = contest.batch is not None, contest, settings
        self.result = Result(row, batch=contest.batch or 1)
        self._calls: dict[str, Any] = {}
        self._outputs: dict[str, list[dict[str, np.ndarray]]] = collections.defaultdict(list)
        self._stages: dict[str, dict[str, Call]] = {OURS: {}, EAGER: {}}
        self._stage_operations: dict[str, int] = {}

    def start_ours(self) -> None:
        """Compiles our side. A training step is not run yet, since it would keep its memory from the other rows."""
        with self._attempt(OURS):
            self._calls[OURS] = self._contest.ours()
            if not self.trains:
                self._keep(OURS)

    def run_ours_once(self) -> None:
        """Lets a training step take its memory before cuDNN's search for PyTorch tries all that is free."""
        if OURS in self._calls:
            with self._attempt(OURS):
                self._keep(OURS)

    def start_our_stages(self) -> None:
        with self._attempt("our stages"):
            self._stages[OURS] = dict(self._contest.our_stages())

    def start_their_stages(self) -> None:
        with self._attempt("PyTorch's stages"):
            stages = dict(self._contest.their_stages())
            self._stage_operations = {name: _operations(call) for name, call in stages.items()}
            self._stages[EAGER] = stages

    def start_theirs(self, form: Form, deadline: float | None) -> None:
        """A form that compiles is given up at the deadline."""
        with self._attempt(form.name), _until(deadline) if form.compiles else contextlib.nullcontext():
            self._calls[form.name], first = self._contest.theirs(form), functools.partial(self._keep, form.name)
            if form.name == EAGER and self._contest.counted:
                self.result.operations = _operations(first)
            else:
                first()

    def compare(self) -> None:
        """Makes the second calls, in which CUDA graphs are recorded and memory is measured."""
        for name in list(self._calls):
            with self._attempt(name):
                if self.trains and name == EAGER:
                    self.result.memory[name] = _peak_bytes(lambda: self._keep(EAGER)) + self._calls[name].held_bytes
                while len(self._outputs[name]) < 2:
                    self._keep(name)
                if self.trains and name == OURS:
                    self.result.memory[name] = self._calls[name].peak_bytes
        peers = [name for name in self._calls if name != OURS and OURS in self._calls]
        self.result.agree = {self._agrees(name) for name in peers} == {True}

    def measure(self) -> None:
        result, on_gpu = self.result, peer_device() == "cuda"
        calls = self._calls | {(side, name): call for side, own in self._stages.items() for name, call in own.items()}
        products, operations = matrix_products(ROWS[result.row].precision, self._settings.size)
        waited = {name: functools.partial(_finished, call) for name, call in (calls | products).items()}
        seconds = (2 if on_gpu else 10) if self._settings.seconds is None else self._settings.seconds
        start, others, rounds = time.monotonic(), _others_seconds(), []
        while len(rounds) < _MIN_ROUNDS or time.monotonic() < start + seconds:
            rounds.append(one_round(waited, 0 if on_gpu else PAUSE))
        result.busy = (_others_seconds() - others) / (time.monotonic() - start) / psutil.cpu_count()
        times = {name: [round_[name][0] for round_ in rounds] for name in waited}
        result.rounds, result.limit = len(rounds), operations / min(min(times[name]) for name in products)
        result.best = {name: min(times[name]) for name in self._calls}
        result.median = {name: float(np.median(times[name])) for name in self._calls}
        if all(self._stages.values()) and {OURS, EAGER} <= result.best.keys():
            ours, theirs = (
                self._with_rest({name: min(times[side, name]) for name in self._stages[side]}, result.best[side])
                for side in (OURS, EAGER)
            )
            counts = self._with_rest(self._stage_operations, result.operations)
            result.stages = {name: Stage(ours[name], theirs[name], counts[name]) for name in ours}

    def _with_rest(self, parts: dict[str, Any], whole: float) -> dict[str, Any]:
        rest = self._contest.rest
        return parts | {rest: max(whole - sum(parts.values()), 0)} if rest and rest not in parts else parts

    def _keep(self, name: str) -> None:
        outputs = {key: _as_array(value) for key, value in _finished(self._calls[name]).items()}
        if self._contest.unordered:
            outputs = {key: np.sort(value, axis=0) for key, value in outputs.items()}
        self._outputs[name].append(outputs)

    def _agrees(self, name: str) -> bool:
        precision = ROWS[self.result.row].precision
        usual = _TOLERANCES["tf32" if precision == "float32" and peer_device() == "cuda" else precision]
        usual *= _TRAINING_FACTOR if self.trains else 1
        agrees, plain = True, []
        for call, (ours, theirs) in enumerate(zip(self._outputs[OURS], self._outputs[name], strict=True), 1):
            for key in theirs:
                if call > 1 and key.endswith("_gradient_norm"):
                    continue
                distance = _distance(theirs[key], ours[key])
                plain += [distance] * (key not in self._contest.tolerances)
                if not distance < self._contest.tolerances.get(key, usual):
                    self.result.notes.append(f"{name}: {key} differs by {distance:.1e} in call {call}")
                    agrees = False
        self.result.differences[name] = float(np.max(plain))
        return agrees

    @contextlib.contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        except (Exception, _OutOfPatience) as error:
            self._calls.pop(name, None)
            late = isinstance(error, _OutOfPatience)
            self.result.notes.append(f"{name}: {'not ready in time' if late else reported(error)}")
        else:
            self.result.first_call.setdefault(name, time.monotonic() - start)


def reported(error: BaseException) -> str:
    """Prints the traceback, and returns a line for the table."""
    traceback.print_exception(error)
    return f"failed with {type(error).__name__}: {' '.join(str(error).split()):.200}"


@functools.cache
def matrix_products(precision: str, size: str) -> tuple[dict[str, Call], int]:
    """Returns both libraries' calls of a product large enough to run at the device's limit, and its operations."""
    side = 256 if size == "toy" else 8192 if peer_device() == "cuda" else 2048
    matrix = np.random.default_rng(0).random((side, side), np.float32) - 0.5
    ours, theirs = jax.device_put(matrix).astype(precision), tensor(matrix, peer_device()).to(getattr(torch, precision))
    return {"JAX's product": lambda: ours @ ours, "PyTorch's product": lambda: theirs @ theirs}, 2 * side**3


def _others_seconds() -> float:
    """The CPU time of every other process."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - time.process_time()


def _finished(call: Call) -> Any:
    outputs = call()
    leaves = jax.tree.leaves(outputs)
    jax.block_until_ready([leaf for leaf in leaves if isinstance(leaf, jax.Array)])
    if any(isinstance(leaf, torch.Tensor) and leaf.is_cuda for leaf in leaves):
        torch.cuda.synchronize()
    return outputs


def _as_array(value: Any) -> np.ndarray:
    return np.array(value.float().cpu().numpy() if isinstance(value, torch.Tensor) else value)


def _distance(theirs: np.ndarray, ours: np.ndarray) -> float:
    if theirs.shape != ours.shape:
        return np.inf
    return float(np.linalg.norm(np.ravel(theirs - ours)) / max(np.linalg.norm(ours.ravel()), 1e-12))


def _operations(call: Call) -> int:
    """Counts those of PyTorch's matrix products and convolutions."""
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def _peak_bytes(call: Callable[[], None]) -> int:
    """The most that PyTorch's tensors and work spaces take during a call, beyond what they took before it."""
    if peer_device() == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        call()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@contextlib.contextmanager
def _until(deadline: float | None) -> Iterator[None]:
    """Interrupts the main thread at a `time.time()`, and each second after that in case it was not heard."""

    def interrupt(*_: object) -> None:
        raise _OutOfPatience

    if deadline is not None and (left := deadline - time.time()) <= 0:
        interrupt()
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0 if deadline is None else left, 1)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # or a GPU's backward pass would compile elsewhere
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
