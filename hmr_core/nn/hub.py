"""Pretrained models' files."""

import contextlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from smpl_jax.errors import InputError

FILE_NAME = "model.safetensors"


def download(name: str, otherwise: str) -> Path:
    """Returns a Hugging Face model's weights, fetched once. `otherwise` ends the advice for when that fails."""
    import huggingface_hub.constants

    # The client's own look-up would import its HTTP stack, which takes a tenth of a second.
    model = Path(huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    with contextlib.suppress(OSError):
        return (model / "snapshots" / (model / "refs" / "main").read_text() / FILE_NAME).resolve(strict=True)
    try:
        return Path(huggingface_hub.hf_hub_download(name, FILE_NAME))
    except Exception as error:  # each of the client's transports has its own
        raise InputError(
            f"Cannot get {FILE_NAME} of {name!r} from Hugging Face ({type(error).__name__}). Check the name and the "
            f"network connection, {otherwise}."
        ) from error


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Download it again.") from error
