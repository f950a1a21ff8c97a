"""Importing a checkpoint that the authors' code wrote, without PyTorch."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from bmp_jax.network import Network, NetworkConfig
from bmp_jax.pyramid import FINEST_LEVEL
from hmr_core.nn.torch_layout import Keys, checked_tensor, fill_variables, read_state_dict, torchvision_name

MEAN_TENSORS = {"smpl_head.init_contrep": 144, "smpl_head.init_shape": 10, "smpl_head.init_cam": 3}
_EXTRA_REGRESSOR = "smpl_head.smpl.J_regressor_extra"
_LAYERS = {
    "lateral": "neck.lateral_convs",
    "output": "neck.fpn_convs",
    "person": "smpl_head.cate_convs",
    "mesh": "smpl_head.smpl_convs",
    "person_output": "smpl_head.solo_cate",
    "mesh_output": "smpl_head.solo_smpl",
}
_TOWER_TENSORS = {"kernel": "conv.weight", "scale": "gn.weight", "bias": "gn.bias"}
_CONV_TENSORS = {"kernel": "weight", "bias": "bias"}


def import_checkpoint(
    path: str | os.PathLike[str],
) -> tuple[NetworkConfig, dict[str, Any], Float[np.ndarray, "9 6890"] | None]:
    """Reads an `epoch_N.pth` of the released code, whose network is the paper's without the depth channel.

    Returns:
        The network's config, its variables as NumPy arrays, and the regressor of the nine extra joints if the file
        holds one. The SMPL model that such a file also holds is left alone.

    Raises:
        InputError: A tensor is missing or misshapen; the message names it.
    """
    source = os.fspath(path)
    tensors = read_state_dict(Path(source))
    config = NetworkConfig(predicts_depth=False)
    template = jax.eval_shape(Network(config).init, jax.random.key(0), np.zeros((1, 64, 64, 3), np.float32))
    learned = {name: template[name] for name in ("params", "batch_stats")}
    variables = fill_variables(learned, tensors, tensor_name, source)
    means = [checked_tensor(tensors, name, (length,), source) for name, length in MEAN_TENSORS.items()]
    variables["constants"] = {"mean": np.concatenate(means)}
    regressor = checked_tensor(tensors, _EXTRA_REGRESSOR, (9, 6890), source) if _EXTRA_REGRESSOR in tensors else None
    return config, variables, regressor


def tensor_name(keys: Keys) -> str:
    """Returns what the authors call a variable of the paper's network."""
    if keys[0] == "backbone":
        return f"backbone.{torchvision_name(keys[1:])}"
    part, layer, variable = keys
    if layer in _LAYERS:
        return f"{_LAYERS[layer]}.{_CONV_TENSORS[variable]}"
    kind, number = layer[:-1], int(layer[-1])
    if part == "pyramid":
        return f"{_LAYERS[kind]}.{number - FINEST_LEVEL}.conv.{_CONV_TENSORS[variable]}"
    return f"{_LAYERS[kind]}.{number}.{_TOWER_TENSORS[variable]}"
