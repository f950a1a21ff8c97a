"""Naming the term behind a step that was not finite."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

import jax
import optax

from hmr_core.training.errors import DivergedError
from hmr_core.training.step import Terms, loss_and_gradients, step_key
from hmr_core.training.task import Group, Task, TrainConfig, Variables

_log = logging.getLogger(__name__)


def explain(
    task: Task,
    groups: Mapping[str, Group],
    config: TrainConfig,
    step: int,
    metrics: Mapping[str, float],
    inputs: tuple[Variables, Any, Any],
) -> DivergedError:
    """Words a step's failure, given the variables, constants and batch that it began with."""
    bad = [name for name, value in metrics.items() if not math.isfinite(value)]
    terms = [name for name in metrics if name != "loss" and not name.endswith("_gradient_norm")]
    culprits = ", ".join(name for name in bad if name in terms)
    if not culprits:
        _log.warning("A gradient is not finite at step %d. Compiling each term's own, to find out whose.", step)
        guilty = [term for term in terms if not math.isfinite(_gradient_norm(task, groups, config, step, term, inputs))]
        culprits = f"the gradient of {', '.join(guilty)}" if guilty else ", ".join(bad)
    return DivergedError(
        f"Not finite at step {step}: {culprits}. The last checkpoint is unharmed; resume with a lower "
        "optimiser.learning_rate, or with another train.seed to draw other examples."
    )


def _gradient_norm(
    task: Task, groups: Mapping[str, Group], config: TrainConfig, step: int, term: str, inputs: Any
) -> float:
    # The other terms must be left out of the program: a weight of zero on an infinite slope is still NaN.
    def loss(*arguments: Any) -> tuple[Terms, Variables]:
        terms, collections = task.loss(*arguments)
        return {term: terms[term]}, collections

    alike = {name: dataclasses.replace(group, weights={term: 1.0}) for name, group in groups.items()}

    @jax.jit
    def norm(variables: Variables, constants: Any, batch: Any) -> jax.Array:
        key = step_key(config.seed, step)
        return optax.tree.norm(loss_and_gradients(loss, alike, variables, constants, batch, key, config.accumulate)[1])

    return float(norm(*inputs))
