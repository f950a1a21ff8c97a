"""Which devices and processes a command runs on: its options, and JAX's set-up before the first array."""

import argparse
import os
from pathlib import Path
from typing import Any

from hmr_cli.options import at_least

_BY_HAND = ("coordinator", "processes", "process_id")
_NVIDIA_SIGNS = (("/dev", "nvidia[0-9]*"), ("/usr/lib/wsl/lib", "libcuda.so*"))
# A process that fails alone waits this long for the others at exit, and then they are all ended.
_SHUTDOWN_SECONDS = 30


def add_device_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("devices and hosts").add_argument
    add("--cpu", action="store_true", help="use the CPU, even if there is a GPU or TPU")
    add("--virtual-devices", type=at_least(1), metavar="N", help="use the CPU as N devices, to plan or to test")
    add(
        "--cluster",
        choices=["auto", "none", "slurm", "tpu"],
        default="auto",
        help="where to learn of the other processes; auto notices srun, and TPU slices under Kubernetes",
    )
    add("--coordinator", metavar="HOST:PORT", help="without a scheduler: where process 0 listens for the others")
    add("--processes", type=at_least(1), metavar="N", help="how many there are")
    add("--process-id", type=at_least(0), metavar="I", help="which this one is, from 0")


def set_up_devices(args: argparse.Namespace) -> None:
    """Chooses the devices and joins the other processes, if there are any. Call it before JAX makes an array."""
    import jax

    if args.cpu or args.virtual_devices:
        jax.config.update("jax_platforms", "cpu")
    if args.virtual_devices:
        jax.config.update("jax_num_cpu_devices", args.virtual_devices)
    if settings := cluster_settings(args):
        jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
        jax.distributed.initialize(**settings, shutdown_timeout_seconds=_SHUTDOWN_SECONDS)


def require_usable_gpu() -> None:
    """Refuses to go on slowly on the CPU beside a GPU, unless the CPU was asked for."""
    import jax

    from smpl_jax.errors import InputError

    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    asked = platforms == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if asked or not any(any(Path(folder).glob(pattern)) for folder, pattern in _NVIDIA_SIGNS):
        return
    try:
        reason = "" if jax.default_backend() == "cpu" else None
    except RuntimeError as error:
        reason = f" ({error})"
    if reason is not None:
        raise InputError(
            f"This machine has an NVIDIA GPU, which JAX cannot use{reason}. Install its CUDA build with "
            f'`pip install "jax[cuda13]=={jax.__version__}"` (cuda12 for drivers older than 580), or add --cpu.'
        )


def cluster_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `jax.distributed.initialize`, or none for a lone process. Reads only the environment."""
    from smpl_jax.errors import InputError

    if any(getattr(args, name) is not None for name in _BY_HAND):
        return _by_hand(args)
    env = os.environ
    # A batch script or an interactive shell also has SLURM_NTASKS, yet is one process.
    launched = "SLURM_STEP_NUM_TASKS" in env and "SLURM_PTY_PORT" not in env
    if args.cluster == "slurm" and not launched:
        raise InputError("--cluster slurm needs the command to be started by srun.")
    if args.cluster in ("auto", "slurm") and launched and int(env["SLURM_STEP_NUM_TASKS"]) > 1:
        tasks = int(env["SLURM_STEP_NUM_TASKS"])
        return {"cluster_detection_method": "slurm", "num_processes": tasks, "local_device_ids": _slurm_gpus(tasks)}
    workers = env.get("TPU_PROCESS_ADDRESSES") or env.get("TPU_WORKER_HOSTNAMES", "")
    if args.cluster == "tpu" or (args.cluster == "auto" and "," in workers and not (args.cpu or args.virtual_devices)):
        return {"cluster_detection_method": "gketpu" if workers else "gcetpu"}
    return {}


def _by_hand(args: argparse.Namespace) -> dict[str, Any]:
    from smpl_jax.errors import InputError

    if missing := [f"--{name.replace('_', '-')}" for name in _BY_HAND if getattr(args, name) is None]:
        raise InputError(f"--coordinator, --processes and --process-id go together. Add {' and '.join(missing)}.")
    host, _, port = args.coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT, such as node0:29500; got {args.coordinator!r}.")
    if args.process_id >= args.processes:
        raise InputError(f"--process-id counts from 0, so it must be under {args.processes}.")
    if args.processes == 1:
        return {}
    return {
        "cluster_detection_method": "deactivate",
        "coordinator_address": args.coordinator,
        # By default JAX listens on every interface, which a run on one machine has no need of.
        "coordinator_bind_address": args.coordinator if host in ("localhost", "127.0.0.1", "[::1]") else None,
        "num_processes": args.processes,
        "process_id": args.process_id,
    }


def _slurm_gpus(tasks: int) -> list[int] | None:
    """Shares a node's GPUs among its tasks. JAX alone gives each task one, however many that leaves idle."""
    env = os.environ
    visible = len(env["CUDA_VISIBLE_DEVICES"].split(",")) if env.get("CUDA_VISIBLE_DEVICES") else 0
    if not visible or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    share = visible // -(-tasks // int(env["SLURM_STEP_NUM_NODES"]))
    if not share or "SLURM_GPUS_PER_TASK" in env:  # Slurm has shared them out already
        return list(range(visible))
    return list(range(visible))[int(env["SLURM_LOCALID"]) * share :][:share]
