"""The check that every stored format shares."""

import os

from smpl_jax.errors import InputError


def check_version(found: int, newest: int, path: str | os.PathLike[str]) -> None:
    """Refuses a file from a later release."""
    if found > newest:
        raise InputError(f"{path} has format version {found}, and this release reads up to {newest}. Upgrade hmr-jax.")
