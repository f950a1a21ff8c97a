import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import filelock
import jax
import numpy as np
import psutil
import pytest

from hmr_cli.config_files import read_config
from hmr_cli.methods import build_task, typed_config
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.synthetic.export import write_scenes
from hmr_core.io.images import UnreadableImageError
from hmr_core.training import loader
from hmr_core.training.loader import batches
from hmr_core.training.task import TrainConfig
from hmr_core.training.workers import WorkerError, Workers, _load, _store
from smpl_jax import InputError

CONFIG = TrainConfig(batch_size=20)


def album(count=500, damaged=()):
    """A task as a script or notebook defines one: it cannot be imported. Its examples are too large for one packet."""

    class Album:
        pictures = np.random.default_rng(0).integers(255, size=(7, 300_000), dtype=np.uint8)

        def example(self, seed, step, slot):
            number = int(np.random.default_rng([seed, step, slot]).integers(count))
            if number in damaged:
                raise UnreadableImageError(Path(f"{number}.jpg"), "is cut short.")
            return {"number": number, "picture": self.pictures[number % 7]}

    return Album()


def load(task, steps=range(1, 5), slots=None, config=CONFIG, **settings):
    with contextlib.closing(batches(task, dataclasses.replace(config, **settings), steps, slots)) as loading:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *loading), loading


def assert_same(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), first, second)


def test_a_batch_holds_its_slots_in_order_with_any_number_of_threads():
    task = album()
    expected = [[task.example(3, step, slot)["number"] for slot in range(20)] for step in range(1, 5)]
    for threads in (1, 3, 7, 64):
        assert load(task, seed=3, loader_threads=threads)[0]["number"].tolist() == expected


def test_hosts_and_resumes_agree_on_what_replaces_an_unreadable_image():
    clean = load(album(10))[0]["number"]
    with pytest.warns(UserWarning, match=r"skips an image\. 4\.jpg is cut short") as told:
        whole, loading = load(album(10, {4}), max_unreadable=0.2)
    assert len(told) == 1
    assert loading.skipped >= (clean == 4).sum() > 1
    assert 4 not in whole["number"]
    np.testing.assert_array_equal(whole["number"][clean != 4], clean[clean != 4])
    with warnings.catch_warnings(action="ignore"):
        part = load(album(10, {4}), range(3, 5), range(10, 20), max_unreadable=0.2, loader_threads=3)[0]
    assert_same(part, jax.tree.map(lambda leaf: leaf[2:, 10:], whole))


@pytest.mark.filterwarnings("ignore:Training skips")
def test_a_run_stops_only_past_the_stated_share():
    first = album().example(0, 1, 0)["number"]
    assert load(album(damaged={first}))[1].skipped == 1
    with pytest.raises(InputError, match=rf"max_unreadable is 0\b.*{first}\.jpg"):
        load(album(damaged={first}), max_unreadable=0)
    with pytest.raises(InputError, match=r"max_unreadable is 0\.01: [45]\.jpg, [45]\.jpg"):
        load(album(50, {4, 5}), range(100))
    for share in (0.01, 1):
        with pytest.raises(InputError, match=r"^(\d+) of \1 training images"):
            next(batches(album(damaged=range(500)), dataclasses.replace(CONFIG, max_unreadable=share), range(10**9)))


def test_another_error_is_raised_at_its_own_step():
    class Faulty:
        def example(self, seed, step, slot):
            if step == 2:
                raise InputError("a label")
            return step

    loading = batches(Faulty(), CONFIG, range(5))
    assert [next(loading)[0], next(loading)[0]] == [0, 1]
    with pytest.raises(InputError, match=r"^a label$"):
        next(loading)


@pytest.fixture
def impatient(monkeypatch):
    """A machine of many cores, on which any wait is too long."""
    for name, value in {"core_count": lambda: 8, "_MOST_PROCESSES": 1, "_PATIENCE": 0, "_TOLERATED_WAIT": 0}.items():
        monkeypatch.setattr(loader, name, value)


@pytest.mark.filterwarnings("ignore:Training skips")
def test_processes_take_over_from_slow_threads_unnoticed_and_leave_nothing(impatient):
    task, me = album(40, {4}), psutil.Process()
    expected, in_threads = load(task, range(8), loader_threads=2)
    before = me.children(), me.num_fds(), threading.active_count()
    found, loading = load(task, range(8))
    assert (in_threads.processes, loading.processes) == (0, 1)
    assert loading.skipped == in_threads.skipped > 0
    assert_same(found, expected)
    assert (me.children(), me.num_fds(), threading.active_count()) == before


def test_a_task_that_cannot_be_sent_stays_in_threads_unless_processes_were_asked_for(impatient):
    task = album()
    task.lock = threading.Lock()
    with pytest.warns(UserWarning, match="cannot pickle.*stays in threads"):
        assert_same(load(task)[0], load(album(), loader_threads=1)[0])
    with pytest.raises(InputError, match="loader_processes=0"):
        load(task, loader_processes=1)


def test_processes_may_not_change_the_examples(monkeypatch):
    class Elsewhere:
        def __init__(self, build, count):
            self.build, self.close = build, lambda: None

        def __call__(self, job):
            return [(example | {"number": -1}, faults) for example, faults in self.build(job)]

    monkeypatch.setattr(loader, "Workers", Elsewhere)
    with pytest.raises(InputError, match="examples differ"):
        load(album(), loader_processes=1)


def test_a_worker_keeps_to_the_processor_and_reports_warnings_errors_and_its_end(tmp_path):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def refuse(error):
        raise error()

    with filelock.FileLock(tmp_path / "run.lock"), contextlib.closing(Workers(lambda call: call(), 1)) as workers:
        assert workers(lambda: jax.config.jax_platforms) == "cpu"
        with pytest.warns(UserWarning, match="careful"):
            workers(lambda: warnings.warn("careful", stacklevel=1))
        with pytest.raises(InputError, match="in refuse"):
            workers(lambda: refuse(InputError))
        with pytest.raises(RuntimeError, match="Awkward: ab"):
            workers(lambda: refuse(lambda: Awkward("a", "b")))
        pid = workers(os.getpid)
        os.kill(pid, signal.SIGINT)
        os.kill(pid, signal.SIGTERM)
        assert workers(os.getpid) == pid
        assert not any(file.path.endswith("run.lock") for file in psutil.Process(pid).open_files())
        process, _ = idle = workers._idle.get()
        workers._idle.put(idle)
        threading.Timer(0.1, process.stdin.close).start()  # as the system does for a parent that is killed
        with pytest.raises(WorkerError, match="ended with status"):
            workers(lambda: time.sleep(60))


SCRIPT = """
import os, signal, sys, time
import filelock
from hmr_core.training.workers import Workers

def work(parent):
    print(os.getpid(), *map(os.path.realpath, os.scandir("/dev/fd")), flush=True)
    os.kill(parent, signal.SIGKILL)
    time.sleep(60)

with filelock.FileLock(sys.argv[1]):
    Workers(work, 1)(os.getpid())
"""


@pytest.mark.slow
def test_a_busy_worker_holds_no_lock_and_ends_with_its_killed_parent(tmp_path):
    (tmp_path / "unguarded.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "unguarded.py", tmp_path / "run.lock"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # The worker shares the output pipe, so this returns only once it has gone too.
    ended = subprocess.run(command, capture_output=True, text=True, timeout=40, env=environment)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    assert len(ended.stdout.splitlines()) == 1
    assert "run.lock" not in ended.stdout


def task_of(variant, **settings):
    return build_task(
        typed_config(read_config(variant, [f"--config.{key}={value}" for key, value in settings.items()]))
    )


@pytest.fixture
def bmp_with_a_cut_photo(tmp_path, open_body):
    write_scenes(SyntheticScenes(open_body, "easy", size=(128, 128), count=3), tmp_path)
    photo = tmp_path / "images/000001.png"
    photo.write_bytes(photo.read_bytes()[:500])
    with pytest.warns(UserWarning, match=photo.name):
        yield task_of("bmp:demo", **{"data.coco.annotations": tmp_path / "annotations.json"})


def test_bmp_skips_a_cut_photo_and_loads_alike_once_packed_for_a_worker(bmp_with_a_cut_photo, tmp_path):
    with (tmp_path / "task").open("w+b") as file:
        unpacked = _load(file.fileno(), _store(bmp_with_a_cut_photo, file))
    assert_same(*(load(task, range(1), max_unreadable=0.5)[0] for task in (bmp_with_a_cut_photo, unpacked)))


@pytest.mark.slow
def test_bmp_skips_a_cut_photo_alike_in_processes(bmp_with_a_cut_photo):
    assert_same(*(load(bmp_with_a_cut_photo, max_unreadable=0.5, loader_processes=count)[0] for count in (0, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["lmt:demo", "bmp:small", "prior"])
def test_every_method_loads_alike_in_processes(variant, request):
    settings = {"data": request.getfixturevalue("shared_data") / "mocap"} if variant == "prior" else {}
    task = task_of(variant, **settings)
    assert_same(*(load(task, loader_processes=count)[0] for count in (0, 2)))
