"""Public datasets and a user's own, each read into one table that gives Scenes."""

from hmr_core.data.datasets.catalogue import NAMES, missing_files, open_dataset, reader_of
from hmr_core.data.datasets.dataset import Dataset
from hmr_core.data.datasets.locations import Locations

__all__ = ["NAMES", "Dataset", "Locations", "missing_files", "open_dataset", "reader_of"]
