"""Pretrained models' files."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from smpl_jax.errors import InputError

FILE_NAME = "model.safetensors"


def download(name: str, otherwise: str) -> Path:
    """Returns a Hugging Face model's weights, fetched once. `otherwise` ends the advice for when that fails."""
    import huggingface_hub  # slow to import

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, FILE_NAME)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, FILE_NAME))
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
