"""Everything that a traced program depends on, as one name; and the structure of its results, as text."""

import ast
import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import os
import sys
import time
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "optax", "scipy")
_SHARED_PACKAGES = ("smpl_jax", "hmr_core")
_UNTRACED_SETTINGS = ("jax_default_device", "jax_compilation_cache", "jax_persistent_cache", "jax_log", "jax_explain")
_STARTED = time.time() - time.thread_time()  # a little late, since imports also wait
_stamps: dict[str, str | None] = {}


class UnknownValueError(Exception):
    """A value cannot be told from every other, or written down, so its program is not stored."""


def program_key(function: Callable[..., Any], tree: PyTreeDef, leaves: Sequence[Any]) -> str | None:
    """Returns the file name for a function's program, given its flattened arguments: tracers and static values.

    There is none if the source on disk may not be the code that is running.
    """
    packages = set(_SHARED_PACKAGES)
    call = _spelled((function, tree, list(leaves)), packages)
    stamps = [_stamp(package) for package in sorted(packages)]
    if None in stamps:
        return None
    settings = sorted(item for item in jax.config.values.items() if not item[0].startswith(_UNTRACED_SETTINGS))
    device = jax.local_devices()[0]
    parts = call, settings, device.platform, device.device_kind, _versions(), stamps
    return f"{function.__name__.strip('_')}-{hashlib.sha256(repr(parts).encode()).hexdigest()}.program"


def sources_changed() -> bool:
    """Whether a package was edited after it went into a key. Modules imported since would not be the key's."""
    return any(_read_stamp(package) != stamp for package, stamp in list(_stamps.items()))


def _spelled(value: Any, packages: set[str]) -> Any:
    """Returns plain data that no other value gives, which `repr` would not: it elides, and shows addresses.

    The packages of the types and functions that it meets are added to `packages`.
    """
    spell = functools.partial(_spelled, packages=packages)
    if value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, np.dtype):
        return value
    if isinstance(value, jax.core.Tracer):
        return "array", value.shape, str(value.dtype), jax.typeof(value).weak_type
    if isinstance(value, PyTreeDef):
        return "tree", spell(value.node_data()), [spell(child) for child in value.children()]
    if isinstance(value, type | types.FunctionType):
        if "<" in value.__qualname__ or getattr(value, "__closure__", None):
            raise UnknownValueError(value.__qualname__)
        packages.add(value.__module__.partition(".")[0])
        return "name", value.__module__, value.__qualname__
    return spell(type(value)), [spell(part) for part in _parts(value)]


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, enum.Enum):
        return [value.value]
    if isinstance(value, np.generic):
        return [value.dtype, value.tobytes()]
    if isinstance(value, tuple | list):
        return value
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.items())
    raise UnknownValueError(type(value).__qualname__)


@functools.cache
def _versions() -> list[str]:
    return [sys.version, *map(importlib.metadata.version, _LIBRARIES)]


def _stamp(package: str) -> str | None:
    if package in _LIBRARIES or package in sys.stdlib_module_names:
        return package
    if package not in _stamps:
        _stamps[package] = _read_stamp(package)
    return _stamps[package]


def _read_stamp(package: str) -> str | None:
    """Digests a package's code, and the sizes and dates of its other files, which may be large."""
    module, summary = sys.modules.get(package), hashlib.sha256()
    paths = [str(getattr(module, "__file__", ""))] * (not hasattr(module, "__path__"))
    for root in getattr(module, "__path__", ()):
        folders = [(folder, names) for folder, _, names in os.walk(root) if not folder.endswith("__pycache__")]
        paths += [f"{folder}/{name}" for folder, names in folders for name in names if not name.startswith(".")]
    try:
        for path in map(Path, sorted(paths)):
            status = path.stat()
            if _STARTED < status.st_mtime <= time.time() + 1:
                return None
            content = path.read_bytes() if path.suffix == ".py" else b"%d" % status.st_mtime_ns
            summary.update(f"{path.name} {status.st_size} ".encode(errors="replace") + content)
    except OSError:  # a notebook's functions have no file
        return None
    return summary.hexdigest()


def tree_to_text(tree: PyTreeDef) -> str:
    """Returns one line of Python literals. Types are only named, so reading it back runs no code of the file's."""

    def listed(tree: PyTreeDef) -> Any:
        if (node := tree.node_data()) is None:
            return None
        return node[0].__module__, node[0].__qualname__, node[1], [listed(child) for child in tree.children()]

    text = repr(listed(tree))
    if "\n" in text or tree_from_text(text) != tree:
        raise UnknownValueError(text)
    return text


def tree_from_text(text: str) -> PyTreeDef:
    def built(listed: Any) -> PyTreeDef:
        if listed is None:
            return jax.tree.structure(0)
        module, name, data, children = listed
        kind = type(None) if name == "NoneType" else vars(sys.modules[module])[name]
        registry = jax.tree_util.default_registry
        return PyTreeDef.from_node_data_and_children(registry, (kind, data), map(built, children))

    try:
        return built(ast.literal_eval(text))
    except (ValueError, SyntaxError, KeyError) as error:
        raise UnknownValueError(text) from error
