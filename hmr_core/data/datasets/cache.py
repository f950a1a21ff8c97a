"""Tables on disk, as arrays that are mapped into memory."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pydantic

from hmr_core.data.datasets.table import PARTS, Table
from smpl_jax import Fingerprint
from smpl_jax.errors import InputError
from smpl_jax.skeletons import Skeleton

VERSION = 1
_HEADER = "table.json"


@dataclasses.dataclass(frozen=True)
class _Header:
    columns: dict[str, list[str]]
    skeleton2d: Skeleton | None
    skeleton3d: Skeleton | None
    up: tuple[float, float, float]
    fingerprint: Fingerprint | None
    notes: dict[str, str]


_HEADERS = pydantic.TypeAdapter(_Header)
_STATED = [field.name for field in dataclasses.fields(_Header)[1:]]


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()[:16]


def file_states(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Returns what tells that files have changed. The inode's time catches a copy that kept the old file's date."""
    return [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in paths]


def cached_table(slot: Path, state: str, build: Callable[[], Table]) -> Table:
    """Returns the table that `build` makes, calling it only if `slot` does not hold one for this state of its sources.

    Args:
        slot: A folder for one dataset, split and set of options. It keeps the newest state's table alone.
        state: A digest of everything that the table depends on.
        build: Returns the table, ordered.
    """
    folder = slot / f"v{VERSION}-{state}"
    if table := _load(folder):
        return table
    try:
        slot.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(slot / "lock").acquire()
    except OSError as error:
        raise _unwritable(slot, error) from None
    with lock:
        if not (table := _load(folder)):  # another process may have built it meanwhile
            _save(build(), folder)
            table = _load(folder)
    assert table
    return table


def _save(table: Table, folder: Path) -> None:
    partial = folder.with_name("partial")
    columns = {part: getattr(table, part).columns() for part in PARTS}
    header = _Header({part: list(own) for part, own in columns.items()}, *(getattr(table, name) for name in _STATED))
    try:
        for stale in filter(Path.is_dir, list(folder.parent.iterdir())):
            shutil.rmtree(stale, ignore_errors=True)
        partial.mkdir()
        for part, own in columns.items():
            for number, values in enumerate(own.values()):
                np.save(partial / f"{part}-{number}.npy", np.ascontiguousarray(values), allow_pickle=False)
        (partial / _HEADER).write_bytes(_HEADERS.dump_json(header))
        partial.rename(folder)
    except OSError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise _unwritable(folder.parent, error) from None


def _load(folder: Path) -> Table | None:
    """Returns None for a table that is absent or damaged, so that it is built again."""
    try:
        header = _HEADERS.validate_json((folder / _HEADER).read_bytes())
        parts: dict[str, Any] = {
            part: kind.from_columns(
                {
                    name: np.load(folder / f"{part}-{number}.npy", mmap_mode="r")
                    for number, name in enumerate(header.columns[part])
                }
            )
            for part, kind in PARTS.items()
        }
    except (OSError, ValueError, EOFError):
        return None
    return Table(**parts, **{name: getattr(header, name) for name in _STATED})


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"The index cannot be written in {folder} ({error}). Set HMR_CACHE to a folder with room.")
