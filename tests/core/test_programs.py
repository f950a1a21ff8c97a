"""Stored programs give what `jax.jit` gives, without tracing, and never another call's result."""

import importlib
import os
import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from hmr_core import program_keys, programs

SOURCE = """
import dataclasses, typing
import jax, jax.numpy as jnp

traces = []

@dataclasses.dataclass(frozen=True)
class Config:
    gain: float
    hidden: int = dataclasses.field(default=0, repr=False)

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Found:
    value: jax.Array
    absent: None
    kind: str = dataclasses.field(metadata={"static": True})

class Pair(typing.NamedTuple):
    first: jax.Array
    second: dict

def work(config, x, unused=None, *, shift=1.0):
    traces.append(config)
    y = x * config.gain + config.hidden + shift + 10
    return Found(y, None, "sum"), Pair(x, {"root": jnp.linalg.cholesky(jnp.diag(y.astype(float)))})

def apply(function, x):
    return function(x)

def talk(x):
    jax.debug.callback(traces.append, x)
    return x + 1
"""
X = np.arange(3, dtype=np.float32)


def write_module(folder, source):
    (folder / "stored_work.py").write_text(source)
    os.utime(folder / "stored_work.py", (1e9, 1e9))


@pytest.fixture
def store(tmp_path):
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "programs"
    jax.config.update("jax_compilation_cache_dir", before)
    compilation_cache.reset_cache()


@pytest.fixture
def start(tmp_path, store, monkeypatch):
    """Gives the module as a new process would see it. The project's own files may be edited meanwhile."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(program_keys, "_SHARED_PACKAGES", ())
    write_module(tmp_path, SOURCE)

    def started():
        monkeypatch.setattr(program_keys, "_stamps", {})
        sys.modules.pop("stored_work", None)
        module = importlib.import_module("stored_work")
        return module, programs.jit(module.work, static_argnums=0)

    yield started
    sys.modules.pop("stored_work", None)


def assert_as_plain(module, work, *args, **kwargs):
    found, expected = work(*args, **kwargs), jax.jit(module.work, static_argnums=0)(*args, **kwargs)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)


def test_a_second_start_does_not_trace(start):
    for traces in (1, 0):
        module, work = start()
        work(module.Config(2.0), X, {"a": X}, shift=3.0)
        assert len(module.traces) == traces
    assert_as_plain(module, work, module.Config(2.0), X, {"a": X}, shift=3.0)


def test_whatever_changes_the_trace_has_its_own_program(start, store):
    module, work = start()
    work(module.Config(2.0), X)
    module, work = start()
    assert_as_plain(module, work, module.Config(2.0, hidden=1), X)
    assert_as_plain(module, work, module.Config(2.0), X[:2])
    with jax.enable_x64():
        assert_as_plain(module, work, module.Config(2.0), X)
    assert len(list(store.iterdir())) == 4


def test_an_edit_is_seen_even_at_the_same_size_and_date(start, tmp_path):
    for offset in (10, 20):
        write_module(tmp_path, SOURCE.replace("+ 10", f"+ {offset}"))
        module, work = start()
        np.testing.assert_array_equal(work(module.Config(1.0), X)[0].value, X + 1 + offset)


def test_code_that_was_edited_after_its_import_is_not_stored(start, store, tmp_path):
    module, work = start()
    (tmp_path / "stored_work.py").write_text(SOURCE.replace("+ 10", "+ 20"))
    np.testing.assert_array_equal(work(module.Config(1.0), X)[0].value, X + 11)
    assert not store.exists()


def test_damaged_and_exchanged_entries_are_made_again(start, store):
    module, work = start()
    work(module.Config(1.0), X), work(module.Config(2.0), X)
    first, second = store.iterdir()
    content = first.read_bytes()
    first.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    second.write_bytes(content)
    for traces in (2, 0):
        module, work = start()
        for gain in (1.0, 2.0):
            np.testing.assert_array_equal(work(module.Config(gain), X)[0].value, X * gain + 11)
        assert len(module.traces) == traces


def test_the_store_keeps_the_latest_programs_within_its_size(start, store, monkeypatch):
    module, work = start()
    work(module.Config(1.0), X)
    (oldest,) = store.iterdir()
    os.utime(oldest, (1e9, 1e9))
    monkeypatch.setattr(programs, "MAX_BYTES", int(1.5 * oldest.stat().st_size))
    work(module.Config(2.0), X)
    assert len(list(store.iterdir())) == 1
    assert not oldest.exists()


def test_what_cannot_be_stored_runs_as_under_jit(start, store):
    module, work = start()
    apply = programs.jit(module.apply, static_argnums=0)
    for gain in (2, 3):
        np.testing.assert_array_equal(apply(lambda x, gain=gain: x * gain, X), X * gain)
    np.testing.assert_array_equal(programs.jit(module.talk)(X), X + 1)
    np.testing.assert_array_equal(jax.grad(lambda x: work(module.Config(2.0), x)[0].value.sum())(X), [2, 2, 2])
    assert not store.exists()


def test_a_cache_that_cannot_be_written_is_no_error(start, store):
    store.parent.mkdir()
    store.touch()
    module, work = start()
    np.testing.assert_array_equal(work(module.Config(1.0), X)[0].value, X + 11)


@pytest.mark.slow
def test_one_program_serves_every_device_in_later_processes(tmp_path):
    write_module(tmp_path, SOURCE)
    script = """
        import jax, numpy as np, stored_work
        from hmr_core import programs

        work, config = programs.jit(stored_work.work, static_argnums=0), stored_work.Config(2.0)
        x = np.arange(4, dtype=np.float32)
        for device in jax.devices():
            found, pair = work(config, jax.device_put(x, device))
            assert found.value.devices() == {device}
            np.testing.assert_allclose(np.diag(pair.second["root"]) ** 2, 2 * x + 11, rtol=1e-6)
        print(len(stored_work.traces))
        mesh = jax.sharding.Mesh(jax.devices(), "rows")
        sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))
        np.testing.assert_array_equal(work(config, sharded)[0].value, 2 * x + 11)
    """
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "c")}
    environment = os.environ | settings | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert [subprocess.check_output(command, env=environment, text=True).strip() for _ in range(2)] == ["1", "0"]
