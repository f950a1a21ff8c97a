"""Trained networks to take elsewhere: as `jax.export` artefacts, and as weights that name nothing on this machine."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath
from typing import Any

import jax
from flax import traverse_util
from jax.typing import DTypeLike

from hmr_core.bodies import OPEN
from hmr_core.weights import Weights

PLATFORMS = ("cpu", "cuda", "tpu")
_TRAINING_ONLY = "discriminator"


def export_batched(function: Callable[..., Any], *inputs: tuple[Sequence[int], DTypeLike]) -> jax.export.Exported:
    """Exports a function of batches for any batch size, given the shape and type of one example of each input.

    The layers pick their form by the size of their input, so they see a batch of one, which is then mapped over.
    Products keep all of float32, so that every platform gives the same numbers.
    """

    def one(*example: jax.Array) -> Any:
        return jax.tree.map(lambda output: output[0], function(*(array[None] for array in example)))

    (batch,) = jax.export.symbolic_shape("batch")
    with jax.default_matmul_precision("highest"):
        return jax.export.export(jax.jit(jax.vmap(one)), platforms=PLATFORMS)(
            *(jax.ShapeDtypeStruct((batch, *shape), dtype) for shape, dtype in inputs)
        )


def without_transforms(prepared: Any) -> Any:
    """Drops the kernels that were transformed ahead for the CPU, which are four times the size of their weights."""
    flat = traverse_util.flatten_dict(prepared, keep_empty_nodes=True)
    return traverse_util.unflatten_dict({key: None if key[-1] == "transformed" else own for key, own in flat.items()})


def portable(weights: Weights) -> Weights:
    """Returns weights that predict the same, without paths, a licensed body's points, or what only training needs."""
    flat = traverse_util.flatten_dict(weights.variables)
    variables = traverse_util.unflatten_dict({key: own for key, own in flat.items() if _TRAINING_ONLY not in key})
    provenance = weights.provenance
    config, is_open = _without_paths(provenance.config), provenance.fingerprint and provenance.fingerprint.is_open
    if is_open and isinstance(config.get("body"), dict):
        config["body"]["model"] = OPEN
    provenance = dataclasses.replace(
        provenance,
        config=config,
        seen=_without_paths(provenance.seen),
        keypoints=provenance.keypoints if is_open else None,
    )
    return Weights(variables, provenance, weights.step)


def _without_paths(value: Any) -> Any:
    """Cuts each path that leaves the working folder down to its name, by which a body's files are still found."""
    if isinstance(value, dict):
        return {_without_paths(key): _without_paths(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(own) for own in value]
    # Windows paths take either slash.
    if isinstance(value, str) and ((path := PureWindowsPath(value)).root or value.startswith(("~", ".."))):
        return path.name
    return value
