import dataclasses
import errno
import json
import os
import random
import shutil
import signal
import time
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from hmr_core.io.images import read_image
from hmr_core.training import checkpoints
from hmr_core.training.errors import DivergedError, TrainingError
from hmr_core.training.run_folder import open_run
from hmr_core.training.trainer import train
from hmr_core.weights import Weights, load_weights
from smpl_jax import InputError
from tests.core.test_trainer import CONFIG, Rivals
from tests.training.toy import TRAIN, Toy, bits, hmr_train, logged, start, statuses


@pytest.fixture
def run(alone, tmp_path):
    """A copy of the finished run, with checkpoints at 4, 8 and 12."""
    return shutil.copytree(alone, tmp_path / "run")


def saved(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def rewind(folder, *steps):
    for step in steps:
        shutil.rmtree(folder / "checkpoints" / str(step))


def assert_same_run(folder, alone):
    assert bits(folder) == bits(alone)
    assert logged(folder, "step") == logged(alone, "step")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_one_wrong_bit_in_any_file_of_a_checkpoint_is_noticed(run):
    for path in [path for path in (run / "checkpoints" / "12").rglob("*") if path.is_file()]:
        flip_a_bit(path)
        assert checkpoints.read(run / "checkpoints", 12) is None, path
        flip_a_bit(path)
    assert checkpoints.read(run / "checkpoints", 12).step == 12


def test_the_run_goes_on_from_the_last_sound_checkpoint_and_keeps_the_damaged(run, alone, caplog):
    flip_a_bit(max((run / "checkpoints" / "12").rglob("d/*"), key=lambda path: path.stat().st_size))
    shutil.rmtree(run / "checkpoints" / "8" / "meta")
    assert train(Toy(), TRAIN, run) == 12
    assert_same_run(run, alone)
    assert saved(run) == ["12", "12.damaged", "4", "8", "8.damaged"]
    assert bits(run / "checkpoints" / "12.damaged") == bits(alone)
    assert "Checkpoint 12 is damaged" in caplog.text and "from step 4" in caplog.text


def test_without_a_sound_checkpoint_nothing_is_touched(run, alone):
    for step in (4, 8, 12):
        (run / "checkpoints" / str(step) / "meta" / "metadata").write_text("")
    with pytest.raises(InputError, match=r"Every checkpoint .* is damaged: 12, 8, 4"):
        train(Toy(), TRAIN, run)
    assert saved(run) == saved(alone)
    rewind(run, 4, 8, 12)
    with pytest.raises(InputError, match="no checkpoint"):
        train(Toy(), TRAIN, run)
    assert_same_run(run, alone)


def test_other_shapes_under_the_same_config_are_not_taken_for_damage(run, alone):
    other = Rivals()
    other.provenance, other.groups = Toy().provenance, Toy().groups
    with pytest.raises(InputError, match="another model"):
        train(other, TRAIN, run)
    assert saved(run) == saved(alone)


def test_a_run_of_the_first_release_resumes(tmp_path):
    # Written by version 0.2.0, with `Rivals` stopped at step 4.
    zipfile.ZipFile(Path(__file__).with_name("run_format_1.zip")).extractall(tmp_path / "old")
    assert train(Rivals(), CONFIG, tmp_path / "old") == train(Rivals(), CONFIG, tmp_path / "new") == 12
    assert "skipped_images" not in json.loads((tmp_path / "old" / "metrics.jsonl").read_text().splitlines()[1])
    for name in ("loss", "noise"):
        assert logged(tmp_path / "old", name) == pytest.approx(logged(tmp_path / "new", name), rel=1e-5)


def test_old_checkpoints_go_only_once_the_new_one_and_its_weights_are_whole(run, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    longer = dataclasses.replace(TRAIN, steps=14)
    for owner, name, left in ((os, "fsync", ["12", "4", "8"]), (Weights, "save", ["12", "14", "4", "8"])):
        with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"No space left.*Make room"):
            train(Toy(), longer, run, on_step=lambda *_, broken=(owner, name): patch.setattr(*broken, no_space))
        assert saved(run) == left and load_weights(run, "toy").step == 12
    assert train(Toy(), longer, run) == load_weights(run, "toy").step == 14


@pytest.mark.slow
def test_a_checkpoint_that_cannot_fit_is_not_begun(run, alone, monkeypatch):
    usage = shutil.disk_usage(run)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(TrainingError, match=r"0 MB free: a checkpoint needs.*from step 12"):
        train(Toy(), dataclasses.replace(TRAIN, steps=13), run)
    assert saved(run) == saved(alone)


def with_files_of_at_most(size, *arguments):
    import resource

    jax.config.update("jax_enable_compilation_cache", False)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return hmr_train(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("size", [400, 1000, 3000])
def test_writes_that_the_system_refuses_stop_the_run_and_lose_no_checkpoint(run, alone, tmp_path, size):
    rewind(run, 8, 12)
    assert statuses(start(with_files_of_at_most, size, run, log=tmp_path / "log")) == [1]
    assert "goes on from step 4" in (tmp_path / "log").read_text() or size < 3000  # the log is cut short too
    assert saved(run) == ["4"]
    assert train(Toy(), TRAIN, run) == 12
    assert_same_run(run, alone)


class Kinked(Toy):
    """At step 7, has a term whose value is finite and whose slope is not."""

    def example(self, seed, step, slot):
        return super().example(seed, step, slot), np.float32(step != 7)

    def loss(self, variables, constants, batch, key):
        terms, state = super().loss(variables, constants, batch[0], key)
        return terms | {"noisy": jnp.sqrt(terms["masked"] * batch[1].mean())}, state


def test_a_gradient_that_is_not_finite_names_its_term_and_is_never_saved(tmp_path):
    with pytest.raises(DivergedError, match=r"step 7: the gradient of noisy\."):
        train(Kinked(), dataclasses.replace(TRAIN, log_every=4), tmp_path)
    assert saved(tmp_path) == ["4"] and logged(tmp_path, "step") == [4]


def test_a_statistic_that_overflows_is_never_saved(tmp_path):
    class Overflowing(Rivals):
        def loss(self, variables, *others):
            return super().loss(variables, *others)[0], {"state": {"steps": (variables["state"]["steps"] + 1) * 1e8}}

    with pytest.raises(DivergedError, match="variables/state/steps"):
        train(Overflowing(), CONFIG, tmp_path)
    assert saved(tmp_path) == ["4"]


def test_unreadable_images_are_counted_in_the_log(tmp_path):
    Image.new("RGB", (64, 64)).save(photo := tmp_path / "cut.png")
    photo.write_bytes(photo.read_bytes()[:40])

    class Unlucky(Rivals):
        def example(self, seed, step, slot):
            return read_image(photo) if (step, slot) in ((1, 0), (5, 1), (5, 2)) else super().example(seed, step, slot)

        def pictures(self, variables):
            return {"preview": read_image(photo)}

    with pytest.warns(UserWarning, match="cut.png"):
        train(Unlucky(), dataclasses.replace(CONFIG, steps=6), tmp_path / "run")
    assert logged(tmp_path / "run", "skipped_images") == [1, 0, 2]


@pytest.mark.slow
def test_ctrl_c_saves_and_the_same_command_goes_on(tmp_path, alone):
    assert hmr_train(tmp_path, "--config.fault=ctrl-c") == 130
    assert 0 < load_weights(tmp_path, "toy").step < 8
    assert hmr_train(tmp_path) == 0
    assert bits(tmp_path) == bits(alone)


def hold_with_a_child(folder, provenance):
    with open_run(folder, provenance):
        if not (child := os.fork()):
            time.sleep(60)
            os._exit(0)
        time.sleep(0.2)
        (folder / "child").write_text(str(child))
        os.kill(os.getpid(), signal.SIGKILL)


def test_the_lock_dies_with_its_process_though_a_child_lives_on(tmp_path):
    process = start(hold_with_a_child, tmp_path, Toy().provenance)
    while process.exitcode is None:
        time.sleep(0.01)
    try:
        with open_run(tmp_path, Toy().provenance) as run:
            assert run.step == 0
    finally:
        os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


def wait_for(happened, process):
    while process.is_alive() and not happened():
        time.sleep(0.0005)


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_run_killed_at_random_moments_ends_with_the_same_bits(tmp_path, kills):
    settings = [f"--config.train.{setting}" for setting in (f"steps={10 * kills}", "average_decay=0.9")]
    alone, killed, rng = tmp_path / "alone", tmp_path / "killed", random.Random(0)
    assert hmr_train(alone, *settings) == 0
    during_saves = 0
    for number in range(kills):
        process, partial = start(hmr_train, killed, *settings, "--config.pause=0.004"), killed / "checkpoints/.partial"
        boards, cut = set(killed.glob("tensorboard/*")), number % 2 == 0
        if number % 5 != 3:  # the others are killed while they start
            wait_for(lambda boards=boards: set(killed.glob("tensorboard/*")) - boards, process)
            rows = len(logged(killed, "step"))
            wait_for(lambda rows=rows: (killed / "metrics.jsonl").read_text().count("\n") > rows + 2, process)
        if cut:
            wait_for(partial.exists, process)
        time.sleep(rng.uniform(0, 0.02 if cut else 0.15))
        process.kill()
        assert statuses(process) == [-signal.SIGKILL]
        during_saves += partial.exists()
    assert during_saves >= kills // 5
    assert hmr_train(killed, *settings) == 0
    assert_same_run(killed, alone)
    assert logged(killed, "loss") == logged(alone, "loss") and saved(killed) == saved(alone)
