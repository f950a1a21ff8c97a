"""Starting a network from another's weights."""

from typing import Any

import numpy as np
from flax import traverse_util

from hmr_core.training.task import Variables


def transfer(variables: Variables, source: Variables) -> tuple[Variables, list[str]]:
    """Takes every layer that `source` has under the same name and in the same shapes.

    Returns:
        The variables, and the paths of the layers that keep their own values.
    """
    own, given = traverse_util.flatten_dict(variables), traverse_util.flatten_dict(source)
    # A layer loads whole or not at all: a kernel with another's bias or statistics is neither network's.
    kept = {path[1:-1] for path, value in own.items() if path not in given or np.shape(given[path]) != value.shape}
    merged: dict[Any, Any] = {path: value if path[1:-1] in kept else given[path] for path, value in own.items()}
    return traverse_util.unflatten_dict(merged), sorted("/".join(layer) for layer in kept)


def summarise(layers: list[str], depth: int = 2) -> str:
    """Lists layers by the first parts of their paths."""
    return ", ".join(dict.fromkeys("/".join(layer.split("/")[:depth]) for layer in layers))
