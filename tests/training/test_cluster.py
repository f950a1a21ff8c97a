"""Schedulers and GPUs, as environments and mocks. Nothing here connects anywhere."""

import argparse
import os

import jax
import pytest

from hmr_cli import cluster
from smpl_jax import InputError

BATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1"}
SRUN = BATCH | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NODELIST": "node[1-2]"}
EIGHT = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}


@pytest.fixture
def joined(monkeypatch):
    """Returns a function that gives what `jax.distributed.initialize` is called with, if it is."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: calls.append(settings))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)

    def set_up(env, flags=""):
        parser = argparse.ArgumentParser()
        cluster.add_device_options(parser)
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", env)
            cluster.set_up_devices(parser.parse_args(flags.split()))
        return calls.pop() if calls else None

    return set_up


def test_a_lone_process_joins_nothing(joined):
    lone = BATCH, SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, SRUN | {"SLURM_PTY_PORT": "1"}, {"TPU_WORKER_HOSTNAMES": "a"}
    assert not any(joined(env) for env in ({}, *lone))
    assert not joined(SRUN, "--cluster none")


@pytest.mark.parametrize(
    ("env", "gpus"),
    [
        (EIGHT, [4, 5, 6, 7]),
        (EIGHT | {"SLURM_STEP_NUM_NODES": "4", "SLURM_LOCALID": "0"}, list(range(8))),
        ({"CUDA_VISIBLE_DEVICES": "5"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ({}, None),
    ],
)
def test_slurm_tasks_leave_no_gpu_idle(joined, env, gpus):
    settings = joined(SRUN | env)
    assert (settings["cluster_detection_method"], settings["num_processes"]) == ("slurm", 4)
    assert settings["local_device_ids"] == gpus


def test_tpus_are_looked_for_only_on_request_or_in_a_slice(joined):
    assert joined({}, "--cluster tpu")["cluster_detection_method"] == "gcetpu"
    assert joined({"TPU_WORKER_HOSTNAMES": "a,b"})["cluster_detection_method"] == "gketpu"


def test_flags_win_over_the_scheduler_and_loopback_stays_private(joined):
    settings = joined(SRUN, "--coordinator 127.0.0.1:5000 --processes 2 --process-id 0")
    assert (settings["cluster_detection_method"], settings["process_id"]) == ("deactivate", 0)
    assert settings["coordinator_bind_address"] == "127.0.0.1:5000"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes 2", "Add --coordinator and --process-id"),
        ("--coordinator localhost --processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator localhost:5000 --processes 2 --process-id 2", "counts from 0"),
        ("--cluster slurm", "srun"),
    ],
)
def test_mistaken_flags_are_named(joined, flags, message):
    with pytest.raises(InputError, match=message):
        joined(BATCH, flags)


def test_a_gpu_that_jax_cannot_use_stops_training_unless_the_cpu_was_asked_for(tmp_path, monkeypatch):
    def check(backend, platforms=None, **env):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", backend)
            patch.setattr(jax, "config", argparse.Namespace(jax_platforms=platforms))
            patch.setattr(os, "environ", env)
            cluster.require_usable_gpu()

    def broken():
        raise RuntimeError("no cuDNN")

    monkeypatch.setattr(cluster, "_NVIDIA_SIGNS", [(tmp_path, cluster._NVIDIA_SIGNS[0][1])])
    check(lambda: "cpu")
    (tmp_path / "nvidia3").touch()
    check(lambda: "gpu")
    check(lambda: "cpu", platforms="cpu")
    check(lambda: "cpu", CUDA_VISIBLE_DEVICES="")
    with pytest.raises(InputError, match=r'pip install "jax\[cuda13\].*--cpu'):
        check(lambda: "cpu")
    with pytest.raises(InputError, match="no cuDNN"):
        check(broken)
