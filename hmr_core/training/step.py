"""The training step: one donated, jitted function whose batch is sharded over the devices."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hmr_core.training.task import Group, Task, Variables

_log = logging.getLogger(__name__)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """Everything that a step changes."""

    variables: Variables
    optimisers: dict[str, optax.OptState]


Step = Callable[[State, Any, Any, np.int32], tuple[State, dict[str, jax.Array]]]


def shardings(batch_size: int) -> tuple[NamedSharding, NamedSharding]:
    """Returns the placements of the state and of a batch, over as many devices as divide the batch."""
    devices = jax.devices()
    count = max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)
    if count < len(devices):
        _log.warning("A batch of %d does not divide among %d devices, so %d are used.", batch_size, len(devices), count)
    mesh = Mesh(np.array(devices[:count]), ("data",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))


def new_state(variables: Variables, groups: Mapping[str, Group]) -> State:
    params = variables["params"]
    return State(variables, {name: group.optimiser.init(_members(group, params)) for name, group in groups.items()})


def build_step(task: Task, groups: Mapping[str, Group], seed: int, replicated: NamedSharding) -> Step:
    """Returns `step(state, constants, batch, number) -> (state, metrics)`."""

    def step(state: State, constants: Any, batch: Any, number: jax.Array) -> tuple[State, dict[str, jax.Array]]:
        params = traverse_util.flatten_dict(state.variables["params"], sep="/")
        trained = {name: _members(group, state.variables["params"]) for name, group in groups.items()}

        def merged(parts: Mapping[str, dict[str, jax.Array]]) -> Variables:
            changed = {path: value for part in parts.values() for path, value in part.items()}
            return state.variables | {"params": traverse_util.unflatten_dict(params | changed, sep="/")}

        def loss(parts: Mapping[str, dict[str, jax.Array]]) -> tuple[dict[str, jax.Array], Variables]:
            return task.loss(merged(parts), constants, batch, jax.random.fold_in(jax.random.key(seed), number))

        terms, pull_back, collections = jax.vjp(loss, trained, has_aux=True)
        main = next(iter(groups.values()))
        metrics: dict[str, Any] = {
            "loss": sum(main.weights.get(name, 0.0) * term for name, term in terms.items()),
            **terms,
        }
        gradients, moved, optimisers = {}, {}, {}
        for name, group in groups.items():
            weights = tuple(group.weights.get(term, 0.0) for term in terms)
            if weights not in gradients:  # groups with equal weights share one backward pass
                cotangents = {term: terms[term].dtype.type(weight) for term, weight in zip(terms, weights, strict=True)}
                (gradients[weights],) = pull_back(cotangents)
            gradient = gradients[weights][name]
            updates, optimisers[name] = group.optimiser.update(gradient, state.optimisers[name], trained[name])
            moved[name] = optax.apply_updates(trained[name], updates)
            metrics[f"{name}_gradient_norm"] = optax.tree.norm(gradient)
        return State(merged(moved) | collections, optimisers), metrics

    return jax.jit(step, donate_argnums=0, out_shardings=replicated)


def _members(group: Group, params: Any) -> dict[str, jax.Array]:
    belongs = traverse_util.flatten_dict(group.members, sep="/")
    return {path: value for path, value in traverse_util.flatten_dict(params, sep="/").items() if belongs[path]}
