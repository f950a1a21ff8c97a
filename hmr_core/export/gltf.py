"""The container of glTF 2.0: a JSON document and the arrays that it points to, in one binary file."""

import collections
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

VERTEX_DATA, INDEX_DATA = 34962, 34963
_COMPONENTS = {"uint8": 5121, "uint16": 5123, "uint32": 5125, "float32": 5126}
_TYPES = {(): "SCALAR", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}


class Document:
    """Collects the objects of a file. Each method that adds one returns its index."""

    def __init__(self) -> None:
        self._lists: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
        self._data = bytearray()

    def add(self, kind: str, **fields: Any) -> int:
        """Appends to a top-level list, such as "nodes". The format forbids empty lists, so those are left out."""
        self._lists[kind].append({key: value for key, value in fields.items() if value != []})
        return len(self._lists[kind]) - 1

    def count(self, kind: str) -> int:
        return len(self._lists.get(kind, ()))

    def array(self, values: np.ndarray, target: int | None = None, *, bounds: bool = False) -> int:
        """Adds an accessor, with floats as float32. Positions and key times must state their `bounds`."""
        values = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else None)
        place = {"byteOffset": len(self._data), "byteLength": values.nbytes} | ({"target": target} if target else {})
        self._data += values.tobytes() + bytes(-values.nbytes % 4)
        rows = values.reshape(len(values), -1)
        return self.add(
            "accessors",
            bufferView=self.add("bufferViews", buffer=0, **place),
            componentType=_COMPONENTS[values.dtype.name],
            count=len(values),
            type=_TYPES[values.shape[1:]],
            **({"min": rows.min(0).tolist(), "max": rows.max(0).tolist()} if bounds else {}),
        )

    def write(self, path: Path, **top_level: Any) -> None:
        buffers = {"buffers": [{"byteLength": len(self._data)}]} if self._data else {}
        text = json.dumps(top_level | self._lists | buffers, separators=(",", ":"), allow_nan=False).encode()
        chunks = {b"JSON": text + b" " * (-len(text) % 4)} | ({b"BIN\0": self._data} if self._data else {})
        with path.open("wb") as stream:
            stream.write(struct.pack("<4sII", b"glTF", 2, 12 + sum(8 + len(chunk) for chunk in chunks.values())))
            for kind, chunk in chunks.items():
                stream.write(struct.pack("<I4s", len(chunk), kind))
                stream.write(chunk)
