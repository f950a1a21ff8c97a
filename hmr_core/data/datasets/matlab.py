"""MATLAB files, read with errors that name them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from smpl_jax import pickles


@contextlib.contextmanager
def reading_mat(path: Path, kind: str, *variables: str) -> Iterator[dict[str, Any]]:
    """Like `pickles.reading`, and loads the named variables."""
    import scipy.io  # slow to import

    with pickles.reading(path, kind):
        try:
            loaded = scipy.io.loadmat(path, variable_names=variables)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from None
        yield loaded
