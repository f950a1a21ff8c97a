"""Importing the checkpoints of Learnable Triangulation (LT), on which LMT builds, without PyTorch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from hmr_core.nn.resnet import ResNet, ResNetConfig
from hmr_core.nn.torch_layout import (
    NORM_TENSORS,
    Keys,
    checked_tensor,
    fill_variables,
    read_state_dict,
    torchvision_name,
)
from lmt_jax.backbone import BackboneConfig
from lmt_jax.network import Network, NetworkConfig
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M, Skeleton

LT_JOINTS = Skeleton(
    "lt",
    (
        *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
        *("pelvis", "spine", "neck", "head"),
        *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist", "jaw"),
    ),
)
"""The order of LT's outputs. It calls the head "head top" and the jaw "nose"."""

# The modules that each kind of file fills, and the layers that have an output for each joint.
_BACKBONE = (("pelvis", "backbone"), ("pelvis", "heatmaps"))
_ALGEBRAIC = (("pelvis",),)
_VOLUMETRIC = (("backbone",), ("fusion",), ("v2v",))
_OUTPUTS = (("pelvis", "heatmaps"), ("pelvis", "confidences", "output"), ("v2v", "output"))


def import_checkpoint(path: str | os.PathLike[str]) -> tuple[NetworkConfig, dict[str, Any]]:
    """Reads LT's pretrained backbone, its algebraic model or its volumetric model.

    Returns:
        A config with LT's conventions, and as NumPy arrays those of `Network`'s variables that the file has:
        the "backbone" and "heatmaps" of "pelvis"; all of "pelvis"; or "backbone", "fusion" and "v2v".
        They take RGB crops and list joints in the order of `smpl_jax.skeletons.H36M`.

    Raises:
        InputError: A tensor is missing or misshapen; the message names it.
    """
    source = os.fspath(path)
    tensors = read_state_dict(Path(source))
    modules, config = _recognise(tensors, source)
    # A backbone's own file has no "backbone." before its names.
    prefix = "backbone." if modules is _BACKBONE else ""
    for name in ("final_layer.weight", "final_layer.bias"):
        if np.ndim(tensors.get(name, 0)):  # It was also trained on MPII, whose rows LT drops.
            tensors[name] = tensors[name][: len(LT_JOINTS)]

    shapes = jax.eval_shape(Network(config).init, jax.random.key(0), np.zeros((1, 1, 32, 32, 3), np.uint8))
    wanted = {
        path: shape
        for path, shape in traverse_util.flatten_dict(shapes).items()
        if path[0] != "constants" and any(path[1 : 1 + len(module)] == module for module in modules)
    }
    filled = fill_variables(
        traverse_util.unflatten_dict(wanted),
        tensors,
        lambda keys: tensor_name(keys).removeprefix(prefix),
        source,
        is_transposed,
    )
    flat = traverse_util.flatten_dict(filled)
    for keys, array in flat.items():
        if keys[1:-1] in _OUTPUTS:
            flat[keys] = array[..., H36M.slots_in(LT_JOINTS)]
        elif keys[-1] == "mean" and "backbone" not in keys:
            # These convolutions have a bias before their BatchNorm, which only moves its mean.
            bias = tensor_name((*keys[1:-1], "kernel")).removesuffix("weight") + "bias"
            flat[keys] = array - checked_tensor(tensors, bias, array.shape, source)
    _take_rgb(flat, ("backbone",) if config.volumetric else ("pelvis", "backbone"))
    return config, traverse_util.unflatten_dict(flat)


def tensor_name(keys: Keys) -> str:
    """Returns what LT's two models call a parameter or statistic of `Network`."""
    part, *layers, variable = keys[1:] if keys[0] == "pelvis" else keys
    if layers[:1] == ["resnet"]:
        return f"backbone.{torchvision_name((*layers[1:], variable))}"
    layer, followed_by_norm = _layer_name(part, *layers)
    if followed_by_norm and variable != "kernel":
        sequence, _, index = layer.rpartition(".")
        return f"{sequence}.{int(index) + 1}.{NORM_TENSORS[variable]}"
    return f"{layer}.{'weight' if variable == 'kernel' else 'bias'}"


def is_transposed(keys: Keys) -> bool:
    """Whether a variable belongs to a transposed convolution."""
    return keys[-2].startswith(("deconvolution", "up"))


def _recognise(tensors: Mapping[str, Any], source: str) -> tuple[tuple[Keys, ...], NetworkConfig]:
    def holds(*starts: str) -> bool:
        return any(name.startswith(starts) for name in tensors)

    if not holds("deconv_layers.", "backbone.deconv_layers."):
        raise InputError(
            f"{source} has no deconv_layers, so it is not a checkpoint of Learnable Triangulation. "
            "Give its pose_resnet_*.pth, or the weights.pth of its algebraic or volumetric model."
        )
    if holds("backbone.vol_confidences."):
        raise InputError(f"{source} weighs views by learned confidences. Give a model that uses the softmax.")
    volumetric = holds("volume_net.", "process_features.")
    blocks = (3, 8, 36, 3) if holds("layer3.6.", "backbone.layer3.6.") else (3, 4, 6, 3)
    config = NetworkConfig(
        BackboneConfig(ResNetConfig(blocks, norm="batch", frozen_stages=0)),
        volumetric=volumetric,
        points=len(LT_JOINTS),
        visibility=False,
        side=2.5,
        mask_views=False,
        geometry="lt",
    )
    return _VOLUMETRIC if volumetric else _ALGEBRAIC if holds("backbone.") else _BACKBONE, config


def _layer_name(part: str, layer: str = "", inner: str = "") -> tuple[str, bool]:
    """LT's name for a layer outside the ResNet, and whether the next in its sequence is its BatchNorm."""
    kind = layer.rstrip("0123456789")
    number = int(layer.removeprefix(kind) or 0)
    sequences = {"conv1": "res_branch.0", "conv2": "res_branch.3", "shortcut": "skip_con.0", "": "block.0"}
    within = sequences[inner]
    names = {
        ("heatmaps", ""): ("backbone.final_layer", False),
        ("fusion", ""): ("process_features.0", False),
        ("backbone", "deconvolution"): (f"backbone.deconv_layers.{3 * number}", True),
        ("confidences", "conv"): (f"backbone.alg_confidences.features.{4 * number}", True),
        ("confidences", "hidden"): (f"backbone.alg_confidences.head.{2 * number}", False),
        ("confidences", "output"): ("backbone.alg_confidences.head.4", False),
        ("v2v", "front"): (f"volume_net.front_layers.0.{within}", True),
        ("v2v", "front_block"): (f"volume_net.front_layers.{number + 1}.{within}", True),
        ("v2v", "skip"): (f"volume_net.encoder_decoder.skip_res{number}.{within}", True),
        ("v2v", "encoder"): (f"volume_net.encoder_decoder.encoder_res{number}.{within}", True),
        ("v2v", "middle"): (f"volume_net.encoder_decoder.mid_res.{within}", True),
        ("v2v", "decoder"): (f"volume_net.encoder_decoder.decoder_res{number}.{within}", True),
        ("v2v", "up"): (f"volume_net.encoder_decoder.decoder_upsample{number}.{within}", True),
        ("v2v", "back_block"): (f"volume_net.back_layers.0.{within}", True),
        ("v2v", "back_layer"): (f"volume_net.back_layers.{number + 1}.{within}", True),
        ("v2v", "output"): ("volume_net.output_layer", False),
    }
    return names[part, kind]


def _take_rgb(flat: dict[Keys, np.ndarray], backbone: Keys) -> None:
    """LT feeds BGR, and applies ImageNet's RGB statistics to it in their stored order."""
    stem = ("params", *backbone, "resnet", "stem", "kernel")
    flat[stem] = flat[stem][:, :, ::-1].copy()
    flat["constants", *backbone, "mean"] = np.array(ResNet.mean[::-1], np.float32)
    flat["constants", *backbone, "std"] = np.array(ResNet.std[::-1], np.float32)
