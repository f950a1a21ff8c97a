"""Writes a results file of any length in bounded memory: each array is spooled to disk, and then copied in."""

import contextlib
import dataclasses
import itertools
import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from hmr_core.io import results
from hmr_core.io.atomic import replacing
from hmr_core.io.journal import Entry

_TEXT = "utf-32-le"  # as NumPy stores strings


@dataclasses.dataclass
class _Column:
    file: IO[bytes]
    dtype: np.dtype
    shape: tuple[int, ...]
    rows: int = 0


class StreamedResults(contextlib.ExitStack):
    """Collects frames with the tracks that they come with. Use it in a `with` block.

    Args:
        scratch: A folder for temporary files.
        in_world: Whether the people are in a rig's world, whose positions need float64.
    """

    def __init__(self, scratch: Path, in_world: bool) -> None:
        super().__init__()
        self._scratch, self._in_world = scratch, in_world
        self._frames = self._spool()
        self._columns: dict[str, _Column] = {}
        self._sources: dict[str, int] = {}
        self.frames = self.rows = 0

    def add(self, entry: Entry) -> None:
        """Adds a frame, even if nobody is in it. The frames of one source come together."""
        record = {"source": entry.source, "frame": entry.frame, "time": entry.time, "people": len(entry)}
        self._frames.write((", " * bool(self.frames) + json.dumps(record)).encode(_TEXT))
        self.frames += 1
        if len(entry):
            self._append(entry.columns | {"frame": np.full(len(entry), entry.frame, np.int64)})
            self._sources[entry.source] = self._sources.get(entry.source, 0) + len(entry)
            self.rows += len(entry)

    def write(self, path: Path, meta: Mapping[str, Any]) -> None:
        """Writes the file, with `frames` added to its `meta`."""
        if not self.rows:
            self._append({name: rows for name, rows in results.no_rows(self._in_world).items() if name != "source"})
        text = np.dtype(f"<U{max(map(len, self._sources), default=1)}")
        opening, closing = (f'{results.meta_text(meta)[:-1]}, "frames": ['.encode(_TEXT), "]}".encode(_TEXT))
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            characters = (len(opening) + self._frames.tell() + len(closing)) // 4
            with _array(archive, "meta", np.dtype(f"<U{characters}"), ()) as member:
                member.write(opening)
                _copy(self._frames, member)
                member.write(closing)
            with _array(archive, "source", text, (self.rows,)) as member:
                for source, count in self._sources.items():
                    member.writelines(itertools.repeat(np.array(source, text).tobytes(), count))
            for name, column in self._columns.items():
                if column.rows == self.rows:
                    with _array(archive, name, column.dtype, (self.rows, *column.shape)) as member:
                        _copy(column.file, member)

    def _append(self, columns: Mapping[str, np.ndarray]) -> None:
        for name, rows in columns.items():
            if name not in self._columns:
                wide = self._in_world and name in results.WORLD_POSITIONS
                self._columns[name] = _Column(self._spool(), np.dtype(float if wide else rows.dtype), rows.shape[1:])
            column = self._columns[name]
            column.file.write(rows.astype(column.dtype).tobytes())
            column.rows += len(rows)

    def _spool(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(dir=self._scratch))


def _array(archive: zipfile.ZipFile, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> IO[bytes]:
    member = archive.open(f"{name}.npy", "w", force_zip64=True)
    np.lib.format.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return member


def _copy(spool: IO[bytes], member: IO[bytes]) -> None:
    spool.seek(0)
    shutil.copyfileobj(spool, member)
