"""The datasets by name. A new one is a module with a `READER`, and a line here."""

import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hmr_core.data.datasets.body_labels import FitOptions
from hmr_core.data.datasets.cache import cached_table, digest, file_states
from hmr_core.data.datasets.dataset import Dataset
from hmr_core.data.datasets.locations import WITHOUT_SCENES, Locations, settings_file
from hmr_core.data.datasets.prepared import prepared_reader
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import Table
from hmr_core.io.text import listing
from hmr_core.settings import from_dict
from smpl_jax.errors import InputError, MissingFileError

_MODULES: dict[str, str] = {
    "h36m": "h36m",
    "3dhp": "mpi3dhp",
    "muco": "muco",
    "mupots": "mupots",
    "panoptic": "panoptic",
    "3dpw": "pw3d",
    "coco": "coco",
    "mpii": "mpii",
    "lsp": "lsp",
    "lspet": "lspet",
    "posetrack": "posetrack",
    "own": "own",
}
NAMES = tuple(_MODULES)


def reader_of(name: str) -> Reader[Any]:
    if name not in _MODULES:
        raise InputError(f"There is no dataset named {name!r}. Choose from: {', '.join(NAMES)}.")
    return importlib.import_module(f"{__package__}.{_MODULES[name]}").READER


def open_dataset(name: str, split: str, locations: Locations | None = None, **options: Any) -> Dataset:
    """Returns a dataset's scenes. The first call builds an index, which later ones map from the cache.

    Images are not looked for, since stored predictions can be scored without: see `Dataset.missing_images`.

    Args:
        name: One of `NAMES`.
        split: One of its reader's.
        locations: The user's own by default.
        **options: Its reader's; or else `prepared`, a file of CRMH or SPIN to take the labels from.
    """
    locations = locations or Locations.find()
    require_nothing_missing(missing_files(name, split, locations, **options))
    reader, chosen = _choose(name, split, options)
    root = _root(name, locations)
    settings = (name, split, dataclasses.asdict(chosen))
    states = file_states(path.absolute() for path in reader.files(root, split, chosen))

    def build() -> Table:
        table = reader.read(root, split, chosen)
        if not len(table.scenes):
            raise InputError(f"{root} holds no scene of {name}'s {split} split. Check the folder and the options.")
        return table.ordered()

    slot = locations.cache / f"{name}-{split}-{digest(root.absolute(), settings)}"
    table, contents = cached_table(slot, digest(reader.version, states), build)
    frames = reader.frames or f"Get them from {reader.where}."
    return Dataset(name, split, table, root, contents, frames)


def missing_files(name: str, split: str, locations: Locations | None = None, **options: Any) -> list[str]:
    """Returns lines that name the dataset's absent label files and where to get them."""
    reader, chosen = _choose(name, split, options)
    root = _root(name, locations or Locations.find())
    absent = [path for path in reader.files(root, split, chosen) if not path.exists()]
    fits = chosen.fit_files(root, split) if isinstance(chosen, FitOptions) else []
    lines = [
        f"{name} ({split}): {path} is not there. Make it with `hmr fit {name}`." for path in fits if path in absent
    ]
    if not (absent := [_within(root, path) for path in absent if path not in fits]):
        return lines
    names = listing(absent[:3]) + (f" and {len(absent) - 3} more" if absent[3:] else "")
    state = "lacks" if root.is_dir() else "is not there. It should hold"
    return [f"{name} ({split}): {root} {state} {names}. Get it from {reader.where}.", *lines]


def require_nothing_missing(lines: Sequence[str]) -> None:
    """Raises one error that lists everything."""
    if lines:
        heading = f"These are missing. Put them there, or name their places in {settings_file()} (docs/datasets.md):"
        raise MissingFileError("\n  ".join([heading, *dict.fromkeys(lines)]))


def _choose(name: str, split: str, options: Mapping[str, Any]) -> tuple[Reader[Any], Any]:
    reader = reader_of(name)
    if split not in reader.splits:
        raise InputError(f"{name} has no split {split!r}. Choose from: {', '.join(reader.splits)}.")
    if options.get("prepared"):
        reader = prepared_reader(name, reader.splits)
    return reader, from_dict(reader.options, options, f"options for {name}")


def _root(name: str, locations: Locations) -> Path:
    if unknown := locations.datasets.keys() - set(known := (*NAMES, *WITHOUT_SCENES)):
        raise InputError(f"The locations name a dataset {min(unknown)!r}. Choose from: {', '.join(known)}.")
    return locations.root(name)


def _within(root: Path, path: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path
