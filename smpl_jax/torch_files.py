"""Reads what `torch.save` wrote, without PyTorch and without running the file's code."""

import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from smpl_jax import pickles
from smpl_jax.errors import InputError

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    f"torch.{name}Storage": np.dtype(dtype)
    for name, dtype in {
        "Double": "<f8",
        "Float": "<f4",
        "Half": "<f2",
        "BFloat16": jnp.bfloat16.dtype.name,
        "Bool": "?",
        "Long": "<i8",
        "Int": "<i4",
        "Short": "<i2",
        "Char": "i1",
        "Byte": "u1",
    }.items()
}
# Training frameworks store their settings beside the weights. These stay inert records.
_BOOKKEEPING = (
    *("argparse.Namespace", "collections.defaultdict", "collections.Counter", "builtins.dict", "torch.device"),
    *("dotmap.", "mmcv.", "pytorch_lightning.", "lightning."),
)


def read_torch(path: str | Path) -> Any:
    """Returns the saved object, with NumPy arrays for tensors and plain dicts for state dicts.

    Both the zip format and the stream format from before PyTorch 1.6 are read. bfloat16 becomes float32.
    """
    with pickles.reading(path, "a PyTorch checkpoint"), Path(path).open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        return _read_zip(stream) if is_zip else _read_stream(stream)


def _read_zip(stream: IO[bytes]) -> Any:
    with zipfile.ZipFile(stream) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as member:
            parsed = pickles.parse(member, _allowed)
        return _build(parsed, lambda key, dtype, size: np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype, size))


def _read_stream(stream: IO[bytes]) -> Any:
    if pickles.parse(stream) != _STREAM_MAGIC:
        raise InputError("it is a plain pickle, not a file written by torch.save. Give a PyTorch checkpoint.")
    references: list[Any] = []
    _version, _system, parsed, keys = (pickles.parse(stream, _allowed, references) for _ in range(4))

    # The storages follow the pickle, but only the pickle says how wide their elements are.
    dtypes = {key: _STORAGE_TYPES[storage_type] for _, storage_type, key, *_ in pickles.build(references)}
    storages = {}
    for key in keys:
        (size,) = struct.unpack("<q", stream.read(8))
        storages[key] = np.frombuffer(stream.read(size * dtypes[key].itemsize), dtypes[key], size)
    return _build(parsed, lambda key, dtype, size: storages[key])


def _build(parsed: Any, read_storage: Callable[[str, np.dtype, int], np.ndarray]) -> Any:
    def storage(state: None, tag: tuple) -> np.ndarray:
        _, storage_type, key, _device, size, *_ = tag
        return read_storage(key, _STORAGE_TYPES[storage_type], size)

    return pickles.build(parsed, {"persistent": storage, **_BUILDERS})


def _allowed(name: str) -> bool:
    return name in _STORAGE_TYPES or name in _BUILDERS or name.startswith(_BOOKKEEPING)


def _tensor(state: None, storage: np.ndarray, offset: int, shape: tuple, strides: tuple, *flags: Any) -> np.ndarray:
    if storage.dtype.hasobject or min((offset, *shape, *strides)) < 0:
        raise ValueError("a tensor has an impossible layout")
    reach = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if 0 not in shape and reach >= storage.size:
        raise ValueError("a tensor reaches outside its storage")
    view = np.lib.stride_tricks.as_strided(storage.ravel()[offset:], shape, [n * storage.itemsize for n in strides])
    return view.astype(np.float32 if storage.dtype == jnp.bfloat16 else storage.dtype, order="C")


_BUILDERS: dict[str, pickles.Builder] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda state, tensor, *flags: tensor,
    "torch.Size": lambda state, sizes: tuple(sizes),
}
