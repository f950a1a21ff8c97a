"""Where the datasets and the licensed files are, named once for every command."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

import platformdirs

FILES = {
    "smpl_neutral": (
        "SMPL_NEUTRAL.pkl",
        "the neutral SMPL model, from https://smplify.is.tue.mpg.de after registering",
    ),
    "smpl_male": ("SMPL_MALE.pkl", "the male SMPL model, from https://smpl.is.tue.mpg.de after registering"),
    "smpl_female": ("SMPL_FEMALE.pkl", "the female SMPL model, from https://smpl.is.tue.mpg.de after registering"),
    "extra_regressor": ("J_regressor_extra.npy", "J_regressor_extra.npy, from the data archive of SPIN or CRMH"),
    "h36m_regressor": ("J_regressor_h36m.npy", "J_regressor_h36m.npy in either leg order, from SPIN's data archive"),
    "mean_params": ("smpl_mean_params.npz", "SPIN's smpl_mean_params.npz or HMR's neutral_smpl_mean_params.h5"),
    "vposer": ("vposer.pt", "VPoser's snapshot, from https://smpl-x.is.tue.mpg.de after registering"),
}
"""Each licensed file's usual name, and where to get it."""


def _default_cache() -> Path:
    return Path(os.environ.get("HMR_CACHE") or platformdirs.user_cache_path("hmr-jax")).expanduser() / "datasets"


@dataclasses.dataclass(frozen=True)
class Locations:
    """Whatever is not named lies in `folder`, under its usual name.

    Attributes:
        datasets: Roots, by dataset.
        files: Paths, by the keys of `FILES`.
        cache: Holds the datasets' indexes.
    """

    folder: Path = Path("data")
    datasets: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    files: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    cache: Path = dataclasses.field(default_factory=_default_cache)

    @classmethod
    def find(cls) -> Locations:
        """Returns the user's."""
        return cls(Path(os.environ.get("HMR_DATA") or "data"))

    def root(self, dataset: str) -> Path:
        return Path(self.datasets.get(dataset, self.folder / dataset))

    def file(self, key: str) -> Path:
        return Path(self.files.get(key, self.folder / FILES[key][0]))

    def missing(self, *keys: str) -> list[str]:
        """Returns a line for each of these licensed files that is absent."""
        return [f"{self.file(key)}: {FILES[key][1]}" for key in keys if not self.file(key).exists()]
