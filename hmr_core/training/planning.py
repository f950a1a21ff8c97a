"""What a run will need, worked out from its compiled step without taking one."""

import collections
import contextlib
import dataclasses
import math
import re
from typing import Any

import jax
import numpy as np

from hmr_core.training import hosts
from hmr_core.training.loader import batches
from hmr_core.training.recorder import first_state, layout, zeros
from hmr_core.training.step import build_step, shardings
from hmr_core.training.task import Task, TrainConfig
from hmr_core.training.validation import Validate
from hmr_core.weights import Weights

_COLLECTIVE = re.compile(r" = (.+?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-done)?\(")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


@dataclasses.dataclass(frozen=True)
class Plan:
    """Sizes are bytes on each device. XLA counts a loop's body once, so work and traffic are those of one pass.

    Attributes:
        trained: How many of the parameters are not frozen.
        inputs: The state, the constants and a share of the batch.
        working: Activations, gradients and all else that lives only during a step.
        collectives: For each kind, how many there are and the size of their results together.
    """

    platform: str
    devices: int
    parameters: int
    trained: int
    flops: float
    inputs: int
    working: int
    collectives: dict[str, tuple[int, int]]


def plan(task: Task, config: TrainConfig, validate: Validate | None = None) -> Plan:
    """Loads the first batch and the first weights, tries the validation, and compiles the step. Writes nothing."""
    replicated, sharded = shardings(config.batch_size, config.accumulate)
    groups, shapes = layout(task)
    with hosts.together():
        slots = hosts.own_slots(sharded, config.batch_size)
        with contextlib.closing(batches(task, config, range(1, 2), slots)) as loader:
            batch = next(loader)
        if hosts.is_first() and validate:
            validate(Weights(first_state(task, groups, config.seed).variables, task.provenance, 0), True)
        elif hosts.is_first():
            task.warm_start(zeros(shapes).variables)

    def placed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=replicated)

    state = dataclasses.replace(shapes, average=shapes.variables if config.average_decay else None)
    state, constants = jax.tree.map(placed, jax.eval_shape(lambda *trees: trees, state, task.constants))
    step = build_step(task, groups, replicated, config.accumulate, config.average_decay, config.remat)
    batch = hosts.place(batch, sharded, config.batch_size)
    compiled = step.lower(state, constants, batch, np.int32(1), np.uint32(0)).compile()
    memory, params = compiled.memory_analysis(), jax.tree.leaves(shapes.variables["params"])
    trained = np.any([jax.tree.leaves(group.members) for group in groups.values()], axis=0)
    return Plan(
        platform=jax.default_backend(),
        devices=sharded.num_devices,
        parameters=sum(leaf.size for leaf in params),
        trained=sum(leaf.size for leaf, moved in zip(params, trained, strict=True) if moved),
        flops=compiled.cost_analysis().get("flops", math.nan),
        inputs=memory.argument_size_in_bytes,
        working=memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes,
        collectives=collectives(compiled.as_text()),
    )


def collectives(program: str) -> dict[str, tuple[int, int]]:
    """Returns, for each kind of collective in a compiled program's text, their count and their results' bytes."""
    sizes = collections.defaultdict(list)
    for result, kind in _COLLECTIVE.findall(program):
        arrays = _ARRAY.findall(result)
        bits = (int(width or 8) * math.prod(int(side) for side in shape.split(",") if side) for width, shape in arrays)
        sizes[kind].append(sum(bits) // 8)
    return {kind: (len(found), sum(found)) for kind, found in sizes.items()}
