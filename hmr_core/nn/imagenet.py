"""ImageNet weights for a ResNet, from Hugging Face or from a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hmr_core.nn.hub import download, read_safetensors
from hmr_core.nn.resnet import ResNet, ResNetConfig
from hmr_core.nn.torch_layout import Keys, fill_variables, read_state_dict, torchvision_name, transformers_name
from smpl_jax.errors import InputError, MissingFileError

_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


def load_imagenet(name_or_path: str | os.PathLike[str], config: ResNetConfig) -> dict[str, Any]:
    """Returns the "params" and "batch_stats" of `ResNet(config)`, as NumPy arrays.

    Args:
        name_or_path: A Hugging Face model such as "timm/resnet50.a1_in1k", or a .safetensors or .pth file. Tensors
            are named as in torchvision and timm, or as in transformers.
        config: The network to fill. It may leave out the source's last stages, but no block of the others.

    Raises:
        InputError: The weights cannot be had, or belong to another network.
    """
    source = os.fspath(name_or_path)
    path = Path(source) if source.endswith(_SUFFIXES) else download(source, "or give a .safetensors or .pth file")
    tensors = {str(name).removeprefix("resnet."): tensor for name, tensor in _read(path).items()}
    name_of = transformers_name if transformers_name(("stem", "kernel")) in tensors else torchvision_name

    # A deeper ResNet holds every tensor of a shallower one, so only its surplus gives it away.
    for stage, count in enumerate(config.blocks, start=1):
        surplus: Keys = (f"layer{stage}_{count}", "conv1", "kernel")
        if name_of(surplus) in tensors:
            raise InputError(f"{source} has more than {count} blocks in stage {stage}. Match the backbone's blocks.")

    template = jax.eval_shape(ResNet(config).init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    return fill_variables(template, tensors, name_of, source)


def _read(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}. Give a file of ImageNet weights or a Hugging Face name.")
    return read_safetensors(path) if path.suffix == ".safetensors" else read_state_dict(path)
