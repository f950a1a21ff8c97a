"""Output folders, in which nothing is replaced unasked and pictures that are not ours are never replaced."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from smpl_jax.errors import InputError

_MARKER = ".hmr-jax"


def is_ours(folder: Path) -> bool:
    """Tells whether `claim` made this folder of pictures."""
    return (folder / _MARKER).is_file()


def claim(out: Path, files: Sequence[str], pictures: str, overwrite: bool) -> None:
    """Readies `out` for a command, leaving nothing of an earlier one to be mistaken for the new results.

    Args:
        out: The output folder.
        files: The names that the command may write there.
        pictures: The name of its subfolder of pictures.
        overwrite: Whether earlier output may be deleted.
    """
    folder = out / pictures
    has_pictures = any(path.name != _MARKER for path in folder.glob("*"))
    if has_pictures and not is_ours(folder):
        raise InputError(f"{folder} holds files that hmr-jax did not write. Choose another --out.")
    earlier = [name for name in files if (out / name).exists()] + [pictures] * has_pictures
    if earlier and not overwrite:
        raise InputError(f"{out} already holds {earlier[0]}. Choose another --out, or add --overwrite.")
    for name in files:
        (out / name).unlink(missing_ok=True)
    if has_pictures:
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
