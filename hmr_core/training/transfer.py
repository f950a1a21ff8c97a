"""Starting a network from another's weights."""

from typing import Any

import numpy as np
from flax import traverse_util

from hmr_core.training.task import Variables


def transfer(variables: Variables, source: Variables) -> tuple[Variables, list[str]]:
    """Takes every layer that `source` has under the same name and in the same shapes.

    Returns:
        The variables, and the paths of the largest modules that keep their own values throughout.
    """
    own, given = traverse_util.flatten_dict(variables), traverse_util.flatten_dict(source)
    # A layer loads whole or not at all: a kernel with another's bias or statistics is neither network's.
    kept = {path[1:-1] for path, value in own.items() if path not in given or np.shape(given[path]) != value.shape}
    merged: dict[Any, Any] = {path: value if path[1:-1] in kept else given[path] for path, value in own.items()}
    touched = {path[1:end] for path in own if path[1:-1] not in kept for end in range(1, len(path))} | {()}
    untouched = {next((path[:end] for end in range(len(path)) if path[:end] not in touched), path) for path in kept}
    return traverse_util.unflatten_dict(merged), sorted("/".join(module) for module in untouched)
