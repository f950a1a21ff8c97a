"""What a row's maker hands over, and what the makers share."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from benchmarks.pytorch.forms import Form
from hmr_core.training.step import State, build_step, new_state, shardings
from hmr_core.training.task import Task

Call = Callable[[], Any]
"""Starts the work. A contender's result is a dict of arrays or tensors."""


def peer_device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


class OurStep:
    """The trainer's own step, on one batch that stays on one device."""

    def __init__(self, task: Task, variables: Any, batch: Any) -> None:
        groups, placement = task.groups(variables["params"]), shardings(1)[0]
        moments = jax.eval_shape(lambda variables: new_state(variables, groups), variables).optimisers
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), moments)  # how Adam and RAdam start
        self._state = jax.device_put(State(jax.tree.map(np.copy, variables), zeros), placement)
        self._inputs = jax.device_put((task.constants, batch, np.int32(1)), placement)
        self._step = build_step(task, groups, placement).lower(self._state, *self._inputs).compile()

    def __call__(self) -> dict[str, jax.Array]:
        self._state, metrics = self._step(self._state, *self._inputs)
        jax.block_until_ready(self._state)
        return metrics

    @property
    def peak_bytes(self) -> int:
        """XLA plans every buffer ahead, so this is known without running the step."""
        plan = self._step.memory_analysis()
        resident = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return resident + plan.temp_size_in_bytes


@dataclasses.dataclass(frozen=True)
class Contest:
    """The same work on both sides. The outputs that PyTorch names are compared with ours.

    Attributes:
        ours: Makes our call; in training, an `OurStep`. It may run on another thread, and leaves PyTorch alone.
        theirs: Makes PyTorch's; in training, a `Trainer`.
        our_stages: Makes a call for each stage, as `their_stages` does.
        rest: The name of the stage that either side leaves out, which is timed by subtraction.
        counted: Whether PyTorch's operations are a measure of the whole work.
        tolerances: For outputs that the two sides reach by different methods.
        unordered: Whether the outputs' rows may come in any order, as people with equal scores do.
        batch: Set for a training step.
    """

    ours: Callable[[], Call]
    theirs: Callable[[Form], Call]
    our_stages: Callable[[], Mapping[str, Call]] = dict
    their_stages: Callable[[], Mapping[str, Call]] = dict
    rest: str = ""
    counted: bool = True
    tolerances: Mapping[str, float] = dataclasses.field(default_factory=dict)
    unordered: bool = False
    batch: int | None = None


def chained(first: Any, **stages: Callable[[Any], Any]) -> dict[str, Call]:
    """Runs stages that each take the last one's output, and returns calls that repeat each on the same input."""
    calls = {}
    for name, stage in stages.items():
        calls[name] = lambda stage=stage, value=first: stage(value)
        first = calls[name]()
    return calls
