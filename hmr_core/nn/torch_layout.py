"""Filling Linen variables from tensors that have PyTorch's names and axis order."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from smpl_jax.errors import InputError
from smpl_jax.torch_files import read_torch

Keys = tuple[str, ...]
"""The keys that lead to one variable, its collection left out."""

NORM_TENSORS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def read_state_dict(path: Path) -> dict[str, Any]:
    """Returns the tensors of a PyTorch file that holds a state dict, bare or under "state_dict"."""
    contents = read_torch(path)
    if isinstance(contents, Mapping):
        contents = contents.get("state_dict", contents)
    if not isinstance(contents, Mapping):
        raise InputError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), path).")
    return {str(name).removeprefix("module."): tensor for name, tensor in contents.items()}


def fill_variables(
    template: Any,
    tensors: Mapping[str, Any],
    name_of: Callable[[Keys], str],
    source: str,
    transposed: Callable[[Keys], bool] = lambda keys: False,
) -> Any:
    """Returns float32 NumPy variables in the structure and shapes of `template`.

    Args:
        template: Collections of variables, or of their shapes.
        tensors: A PyTorch state dict. Tensors that no variable asks for are ignored.
        name_of: Gives the name of the tensor that holds a variable.
        source: What to call the tensors' origin in errors.
        transposed: Says whether a kernel belongs to a transposed convolution.

    Raises:
        InputError: A tensor is missing or has another shape.
    """

    def fill(path: tuple[Any, ...], variable: Any) -> np.ndarray:
        keys = tuple(entry.key for entry in path[1:])
        axes = torch_axes(len(variable.shape), transposed(keys))
        tensor = checked_tensor(tensors, name_of(keys), tuple(variable.shape[axis] for axis in axes), source)
        return np.ascontiguousarray(tensor.transpose(np.argsort(axes)))

    return jax.tree.map_with_path(fill, template)


def torch_axes(rank: int, transposed: bool = False) -> tuple[int, ...]:
    """Returns a variable's axes in PyTorch's order, which puts a kernel's outputs first unless it is transposed."""
    if rank < 2:
        return tuple(range(rank))
    inputs, outputs = rank - 2, rank - 1
    return *((inputs, outputs) if transposed else (outputs, inputs)), *range(rank - 2)


def checked_tensor(tensors: Mapping[str, Any], name: str, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Returns one tensor as float32, or raises `InputError` unless it is there, finite and of the given shape."""
    tensor = tensors.get(name)
    if not isinstance(tensor, np.ndarray):
        raise InputError(f"{source} has no tensor {name}. Give weights that were made for this network.")
    if tensor.shape != shape:
        raise InputError(
            f"{source}: {name} has shape {tensor.shape}, but the network needs {shape}. "
            "Give weights that were made for this network."
        )
    tensor = tensor.astype(np.float32, copy=False)
    if not np.isfinite(tensor).all():
        raise InputError(f"{source}: {name} holds NaN or infinity. Use weights from before the run diverged.")
    return tensor


def torchvision_name(keys: Keys) -> str:
    """Returns what torchvision and timm call a variable of `ResNet`."""
    if keys[0] == "stem":
        conv, norm = "conv1", "bn1"
    else:
        block = keys[0].replace("_", ".")
        conv, norm = f"{block}.{keys[1]}", f"{block}.{keys[1].replace('conv', 'bn')}"
        if keys[1] == "shortcut":
            conv, norm = f"{block}.downsample.0", f"{block}.downsample.1"
    return f"{conv}.weight" if keys[-1] == "kernel" else f"{norm}.{NORM_TENSORS[keys[-1]]}"


def transformers_name(keys: Keys) -> str:
    """Returns what the transformers library calls a variable of `ResNet`."""
    if keys[0] == "stem":
        layer = "embedder.embedder"
    else:
        stage, index = re.findall(r"\d+", keys[0])
        part = "shortcut" if keys[1] == "shortcut" else f"layer.{int(keys[1][-1]) - 1}"
        layer = f"encoder.stages.{int(stage) - 1}.layers.{index}.{part}"
    return f"{layer}.convolution.weight" if keys[-1] == "kernel" else f"{layer}.normalization.{NORM_TENSORS[keys[-1]]}"
