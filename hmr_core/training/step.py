"""The training step: one donated, jitted function whose batch is sharded over the devices."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hmr_core.nn.compiling import compiler_options
from hmr_core.training.task import Group, Task, Variables
from smpl_jax.errors import InputError

Terms = dict[str, jax.Array]
Parts = dict[str, dict[str, jax.Array]]
"""For each group, an array for each of its parameters, by path."""

_log = logging.getLogger(__name__)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """Everything that a step changes.

    Attributes:
        average: The moving average of the variables, if one is kept.
        halted: Set by a step that was not finite. That step and all after it change nothing else.
    """

    variables: Variables
    optimisers: dict[str, optax.OptState]
    average: Variables | None = None
    halted: Any = np.False_


def shardings(batch_size: int, passes: int = 1) -> tuple[NamedSharding, NamedSharding]:
    """Returns the placements of the state and of a batch, over as many devices as divide each pass's share of it."""
    devices, processes = jax.devices(), jax.process_count()
    count = max(n for n in range(1, len(devices) + 1) if batch_size // passes % n == 0)
    batch = f"A batch of {batch_size}" + f" in {passes} passes" * (passes > 1)
    if count < processes:
        raise InputError(
            f"{batch} divides among only {count} devices, so some of the {processes} processes would have none. "
            f"Make train.batch_size a multiple of {len(devices) * passes}, or start fewer processes."
        )
    if count < len(devices):
        _log.warning("%s does not divide among %d devices, so %d are used.", batch, len(devices), count)
    # Processes give a device each in turn. Each one's then lie side by side, so that its slots do too.
    turns = itertools.zip_longest(*(jax.local_devices(process) for process in range(processes)))
    chosen = [device for turn in turns for device in turn if device is not None][:count]
    mesh = Mesh(np.array(sorted(chosen, key=lambda device: device.process_index)), ("data",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))


def new_state(variables: Variables, groups: Mapping[str, Group]) -> State:
    params = variables["params"]
    return State(variables, {name: group.optimiser.init(_members(group, params)) for name, group in groups.items()})


def build_step(
    task: Task,
    groups: Mapping[str, Group],
    replicated: NamedSharding,
    passes: int = 1,
    average_decay: float = 0.0,
    remat: bool = False,
) -> Any:
    """Returns the jitted `step(state, constants, batch, number, seed) -> (state, metrics)`."""

    def step(state: State, constants: Any, batch: Any, number: jax.Array, seed: Any = 0) -> tuple[State, Terms]:
        terms, gradients, variables = loss_and_gradients(
            task.loss, groups, state.variables, constants, batch, step_key(seed, number), passes
        )
        main = next(iter(groups.values()))
        metrics: dict[str, Any] = {"loss": sum(main.weights.get(name, 0.0) * term for name, term in terms.items())}
        metrics |= terms
        moved, optimisers = {}, {}
        for name, group in groups.items():
            members = _members(group, variables["params"])
            updates, optimisers[name] = group.optimiser.update(gradients[name], state.optimisers[name], members)
            moved[name] = optax.apply_updates(members, updates)
            metrics[f"{name}_gradient_norm"] = optax.tree.norm(gradients[name])
        variables = _merged(variables, moved)
        average = state.average and _averaged(state.average, variables, average_decay, number)
        halted = state.halted | ~jnp.isfinite(jnp.array(list(metrics.values()))).all()
        kept = jax.tree.map(lambda old, new: jnp.where(halted, old, new), state, State(variables, optimisers, average))
        return dataclasses.replace(kept, halted=halted), metrics

    on_cpu = replicated.mesh.devices.flat[0].platform == "cpu"
    # Any task may have volumes. XLA's lean order of layers would undo what rematerialisation saves.
    options = compiler_options(volumes=True) if on_cpu and not remat else None
    return jax.jit(step, donate_argnums=0, out_shardings=replicated, compiler_options=options)


def step_key(seed: Any, number: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), number)


def loss_and_gradients(
    loss: Callable[[Variables, Any, Any, jax.Array], tuple[Terms, Variables]],
    groups: Mapping[str, Group],
    variables: Variables,
    constants: Any,
    batch: Any,
    key: jax.Array,
    passes: int = 1,
) -> tuple[Terms, Parts, Variables]:
    """Returns the terms, each group's gradient, and the variables with their statistics updated.

    Pass `i` takes the slots that leave `i` when divided by `passes`. Terms and gradients are means over the passes.
    """
    params = variables["params"]

    def one_pass(collections: Variables, examples: Any, key: jax.Array) -> tuple[Variables, tuple[Terms, Parts]]:
        def terms_of(parts: Parts) -> tuple[Terms, Variables]:
            return loss(_merged(collections | {"params": params}, parts), constants, examples, key)

        trained = {name: _members(group, params) for name, group in groups.items()}
        terms, pull_back, changed = jax.vjp(terms_of, trained, has_aux=True)
        pulled, gradients = {}, {}
        for name, group in groups.items():
            weights = tuple(group.weights.get(term, 0.0) for term in terms)
            if weights not in pulled:  # groups with equal weights share one backward pass
                cotangents = {term: terms[term].dtype.type(weight) for term, weight in zip(terms, weights, strict=True)}
                (pulled[weights],) = pull_back(cotangents)
            gradients[name] = pulled[weights][name]
        return collections | {name: values for name, values in changed.items() if values}, (terms, gradients)

    collections = {name: values for name, values in variables.items() if name != "params"}
    collections, (terms, gradients) = (
        one_pass(collections, batch, key) if passes == 1 else _accumulate(one_pass, collections, batch, key, passes)
    )
    return terms, gradients, collections | {"params": params}


def _accumulate(one_pass: Callable[..., Any], collections: Variables, batch: Any, key: jax.Array, passes: int) -> Any:
    # The sharded axis stays outermost, so that every device finds its share of each pass among its own slots.
    folded = jax.tree.map(lambda leaf: leaf.reshape(-1, passes, *leaf.shape[1:]), batch)

    @jax.jit  # so that the loss is traced once, for its shapes and for the loop
    def numbered(collections: Variables, index: jax.Array) -> Any:
        examples = jax.tree.map(lambda leaf: jax.lax.dynamic_index_in_dim(leaf, index, 1, keepdims=False), folded)
        return one_pass(collections, examples, jax.random.fold_in(key, index))

    def add(carry: Any, index: jax.Array) -> tuple[Any, None]:
        collections, found = numbered(carry[0], index)
        return (collections, jax.tree.map(lambda total, part: total + part / passes, carry[1], found)), None

    indices = jnp.arange(passes)
    zeros = optax.tree.zeros_like(numbered.eval_shape(collections, indices[0])[1])
    return jax.lax.scan(add, (collections, zeros), indices)[0]


def _averaged(average: Variables, variables: Variables, decay: float, number: jax.Array) -> Variables:
    # A young run forgets faster, or its random start would linger for thousands of steps.
    share = jnp.maximum(1 - decay, 9 / (10 + number))

    def towards(old: jax.Array, new: jax.Array) -> jax.Array:
        return old + share.astype(new.dtype) * (new - old) if jnp.issubdtype(new.dtype, jnp.floating) else new

    return jax.tree.map(towards, average, variables)


def _merged(variables: Variables, parts: Parts) -> Variables:
    params = traverse_util.flatten_dict(variables["params"], sep="/")
    changed = {path: value for part in parts.values() for path, value in part.items()}
    return variables | {"params": traverse_util.unflatten_dict(params | changed, sep="/")}


def _members(group: Group, params: Any) -> dict[str, jax.Array]:
    belongs = traverse_util.flatten_dict(group.members, sep="/")
    return {path: value for path, value in traverse_util.flatten_dict(params, sep="/").items() if belongs[path]}
