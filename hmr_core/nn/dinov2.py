"""DINOv2's weights, from Hugging Face or from a folder, in the layout that `vit.py` runs."""

import functools
import math
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from hmr_core.nn.hub import FILE_NAME, download, read_safetensors
from hmr_core.nn.vit import PRETRAINED, VitConfig
from smpl_jax.errors import InputError, MissingFileError

FOLDER_VARIABLE = "HMR_BACKBONE"
"""Names a folder to read in place of whatever a config names, for machines that cannot download."""

SIGNATURE = "pretrained_signature"
"""The entry of a network's "constants" that tells which model it was trained on."""

_LINEAR = {
    "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "output": ["attention.output.dense"],
    "expand": ["mlp.fc1"],
    "reduce": ["mlp.fc2"],
}
_HALVES = {"attention": 1, "mlp": 2}


def load_pretrained(config: VitConfig) -> dict[str, Any]:
    """Returns the collection to add to a network's variables, or nothing if it has no ViT."""
    if not config.pretrained:
        return {}
    path = _find(os.environ.get(FOLDER_VARIABLE) or config.pretrained)
    vit = _read(path)
    if (found := vit["layers"]["output"].shape[:2]) != (config.layers, config.channels):
        raise InputError(
            f"{path} has {found[0]} layers of {found[1]} channels, and this network needs {config.layers} of "
            f"{config.channels}, as {config.pretrained} has."
        )
    return {PRETRAINED: {"vit": vit}}


def signature(pretrained: dict[str, Any]) -> dict[str, Any]:
    """Returns the "constants" by which `with_pretrained` knows this collection again."""
    return {SIGNATURE: {"values": pretrained[PRETRAINED]["vit"]["layers"]["qkv"][-1, 0]}} if pretrained else {}


def with_pretrained(config: VitConfig, variables: dict[str, Any]) -> dict[str, Any]:
    """Completes trained variables with the model that they were trained on."""
    if not (pretrained := load_pretrained(config)):
        return variables
    stored, found = (side[SIGNATURE]["values"] for side in (variables["constants"], signature(pretrained)))
    if not np.allclose(stored, found, rtol=0.01, atol=1e-5):  # a copy in half precision will do
        source = os.environ.get(FOLDER_VARIABLE) or config.pretrained
        raise InputError(
            f"{source} is not the backbone that these weights were trained on. Set {FOLDER_VARIABLE} to a folder "
            f"with the {FILE_NAME} of {config.pretrained}."
        )
    return variables | pretrained


def _find(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if Path(source).is_dir() or os.environ.get(FOLDER_VARIABLE):
        if not (path := Path(source, FILE_NAME)).is_file():
            key = FOLDER_VARIABLE if os.environ.get(FOLDER_VARIABLE) else "vit.pretrained"
            raise MissingFileError(f"There is no {path}. Name a folder that holds DINOv2's {FILE_NAME} in {key}.")
        return path
    return download(source, f"or download it elsewhere and set {FOLDER_VARIABLE} to its folder")


@functools.lru_cache(maxsize=1)  # BMP and LMT share it
def _read(path: Path) -> dict[str, Any]:
    tensors = read_safetensors(path)
    count = sum(name.endswith("norm1.weight") for name in tensors)

    def stacked(parts: list[str]) -> np.ndarray:
        joined = [np.concatenate([tensors[f"encoder.layer.{n}.{part}"] for part in parts]) for n in range(count)]
        if joined[0].ndim == 1:
            return np.array(joined, np.float32)
        turned = np.empty((count, *joined[0].shape[::-1]), np.float32)
        for array, place in zip(joined, turned, strict=True):
            cv2.transpose(np.asarray(array, np.float32), place)  # a few times as fast as NumPy's copy
        return turned

    try:
        layers = {}
        for name, parts in _LINEAR.items():
            layers[name] = stacked([f"{part}.weight" for part in parts])
            layers[f"{name}_bias"] = stacked([f"{part}.bias" for part in parts])
        for half, n in _HALVES.items():
            names = {"scale": f"norm{n}.weight", "offset": f"norm{n}.bias", "gain": f"layer_scale{n}.lambda1"}
            layers |= {f"{half}_{name}": stacked([theirs]) for name, theirs in names.items()}
        first, positions, patch, bias = (
            tensors[f"embeddings.{name}"].astype(np.float32)
            for name in (
                "cls_token",
                "position_embeddings",
                "patch_embeddings.projection.weight",
                "patch_embeddings.projection.bias",
            )
        )
    except KeyError as missing:
        raise InputError(f"{path} has no {missing}, so it is not a DINOv2 as transformers saves it.") from None
    side = math.isqrt(positions.shape[1])
    return {
        "class": first[0, 0] + positions[0, 0],
        "positions": positions[0, 1:].reshape(side, side, -1),
        "patch": patch.transpose(2, 3, 1, 0).reshape(-1, len(patch)),
        "patch_bias": bias,
        "layers": layers,
    }
