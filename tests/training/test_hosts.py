"""Real processes, joined over the loopback interface."""

import shutil
import time

import numpy as np
import pytest

from hmr_core.weights import load_weights
from tests.training.toy import Toy, arrays, hmr_train, logged, loopback, start, statuses


def assert_close(folder, alone):
    np.testing.assert_allclose(logged(folder, "loss")[-1], logged(alone, "loss")[-1], rtol=1e-4)
    for found, expected in zip(arrays(folder), arrays(alone), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def loading_only(slots, workdir, *arguments):
    example = Toy.example

    def checked(self, seed, step, slot):
        assert slot in slots
        return example(self, seed, step, slot)

    Toy.example = checked
    return hmr_train(workdir, *arguments)


def test_sigterm_to_one_process_saves_all_and_the_run_resumes_on_other_devices(tmp_path, alone):
    folders, shares = (tmp_path / "first", tmp_path / "second"), (range(6), range(6, 12))
    processes = [
        start(loading_only, share, folder, *flags, "--virtual-devices=2", "--config.fault=sigterm")
        for share, folder, flags in zip(shares, folders, loopback(), strict=True)
    ]
    assert statuses(*processes) == [130, 130]
    assert load_weights(folders[0], "toy").step < 8 and not folders[1].exists()
    assert hmr_train(folders[0]) == 0
    assert_close(folders[0], alone)


@pytest.mark.slow
def test_processes_resume_on_the_most_devices_that_divide_and_a_bad_file_on_one_ends_all(tmp_path, alone):
    run, logs = tmp_path / "run", [tmp_path / "0.log", tmp_path / "1.log"]
    shutil.copytree(alone, run)
    for step in (8, 12):
        shutil.rmtree(run / "checkpoints" / str(step))
    settings = "--virtual-devices=4", "--config.fault=bad file"
    processes = [start(hmr_train, run, *f, *settings, log=log) for f, log in zip(loopback(), logs, strict=True)]
    assert statuses(*processes) == [2, 2]
    assert "does not divide among 8 devices, so 6 are used" in logs[0].read_text()
    assert "Process 1 stopped the run: 7.jpg is cut short." in logs[0].read_text()
    assert load_weights(run, "toy").step == 6
    assert logged(run, "loss") == pytest.approx(logged(alone, "loss")[:3], rel=1e-4)


@pytest.mark.slow
def test_processes_may_give_unequal_numbers_of_devices(tmp_path):
    settings = "--config.train.batch_size=6", "--config.train.accumulate=2", "--config.train.average_decay=0.9"
    processes = [start(hmr_train, tmp_path / "three", *flags, "--virtual-devices=2", *settings) for flags in loopback()]
    assert statuses(*processes) == [0, 0]
    assert hmr_train(tmp_path / "one", *settings) == 0
    assert_close(tmp_path / "three", tmp_path / "one")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "message"),
    [("--config.train.batch_size=7", "train.batch_size a multiple of 2"), ("--workdir=" + __file__, "is a file")],
)
def test_a_mistake_ends_every_process_with_its_message(tmp_path, setting, message):
    logs = [tmp_path / "0.log", tmp_path / "1.log"]
    processes = [
        start(hmr_train, tmp_path / "run", *f, setting, log=log) for f, log in zip(loopback(), logs, strict=True)
    ]
    assert statuses(*processes) == [2, 2]
    assert all(message in log.read_text() for log in logs)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_ends_the_other_and_the_run_goes_on(tmp_path, alone, victim):
    processes = [start(hmr_train, tmp_path, *flags, "--config.pause=0.03") for flags in loopback()]
    while not (tmp_path / "checkpoints" / "4").exists() and processes[0].is_alive():
        time.sleep(0.01)
    processes[victim].kill()
    assert all(statuses(*processes, seconds=200))
    assert statuses(*(start(hmr_train, tmp_path, *flags) for flags in loopback())) == [0, 0]
    assert_close(tmp_path, alone)
