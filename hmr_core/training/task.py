"""What the trainer needs from a method."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Protocol

import jax
import optax
from pydantic import NonNegativeInt, PositiveInt

from hmr_core.geometry.affine import Image
from hmr_core.settings import Share
from hmr_core.weights import Provenance

Variables = dict[str, Any]
"""Flax collections: "params" is trained, and the others are state."""


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The length and pace of a run.

    Attributes:
        batch_size: Over all devices.
        loader_threads: 0 means one for each core.
        loader_processes: 0 lets the loader decide.
        max_unreadable: The share of examples whose image may be unreadable, and skipped, before the run stops.
        precision: Of the network's activations. Weights, geometry and the loss stay in float32.
        remat: Whether the backward pass recomputes activations in place of keeping them.
    """

    steps: PositiveInt = 1000
    batch_size: PositiveInt = 32
    checkpoint_every: PositiveInt = 1000
    log_every: PositiveInt = 50
    seed: NonNegativeInt = 0
    loader_threads: NonNegativeInt = 0
    loader_processes: NonNegativeInt = 0
    max_unreadable: Share = 0.01
    precision: Literal["float32", "bfloat16"] = "float32"
    remat: bool = False


@dataclasses.dataclass(frozen=True)
class Group:
    """Parameters that one optimiser moves, down a weighted sum of the loss's terms.

    Attributes:
        members: Shaped like the parameters, and true for those that belong. Parameters in no group are frozen.
    """

    members: Any
    optimiser: optax.GradientTransformation
    weights: Mapping[str, float]


class Task(Protocol):
    """A network, its data and its loss. `init` and `loss` are traced; `example` runs in loader threads."""

    @property
    def provenance(self) -> Provenance:
        """Stored with the run. A resume may change its config, except under `model` and `optimiser.name`."""

    @property
    def constants(self) -> Any:
        """Arrays that the loss needs and nothing changes, such as the body."""

    def example(self, seed: int, step: int, slot: int) -> Any:
        """Returns a pytree of NumPy arrays of fixed shapes, which depends on nothing but the arguments."""

    def init(self, key: jax.Array) -> Variables: ...

    def warm_start(self, variables: Variables) -> Variables:
        """Puts pretrained values into a new run's variables."""

    def groups(self, params: Any) -> dict[str, Group]:
        """Divides the parameters, given their shapes. The first group's sum is logged as `loss`."""

    def loss(
        self, variables: Variables, constants: Any, batch: Any, key: jax.Array
    ) -> tuple[dict[str, jax.Array], Variables]:
        """Returns named terms for the whole batch, and the collections of state that changed."""

    def pictures(self, variables: Variables) -> dict[str, Image]:
        """Shows how the network is doing."""
