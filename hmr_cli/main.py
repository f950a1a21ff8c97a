"""The `hmr` command. Subcommands import JAX only once they run, so that `--help` is instant."""

import argparse
import gc
import logging
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import NoReturn

from hmr_cli import check, evaluate, export, extract, fit, label, predict, synth, train, view
from hmr_cli.status import INTERRUPTED, MISTAKE, complain

COMMANDS = {"train": train, "evaluate": evaluate, "predict": predict, "synth": synth, "check": check, "label": label}
COMMANDS |= {"extract": extract, "fit": fit, "export": export, "view": view}
_STARTING = 3.0  # seconds


def run_and_exit(argv: Sequence[str] | None = None) -> NoReturn:
    """`main`, for a process of its own.

    Imports make half a million objects and no garbage. Searching them for cycles, while starting and again at the exit,
    would take half a second.
    """

    def collect_from_now_on() -> None:
        gc.freeze()
        gc.enable()

    gc.disable()
    started = threading.Timer(_STARTING, collect_from_now_on)
    started.daemon = True
    started.start()
    status = main(argv)
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand. Returns 0 when done and 2 for a mistake in the input."""
    parser = argparse.ArgumentParser(prog="hmr", description="Human mesh recovery in JAX.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            subparsers.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        )
    args, rest = parser.parse_known_args(argv)
    if rest and not hasattr(args, "config"):
        subparsers.choices[args.command].error(f"unrecognized arguments: {' '.join(rest)}")
    args.overrides = rest

    _prepare_process()
    from smpl_jax.errors import InputError

    try:
        return COMMANDS[args.command].run(args)
    except InputError as error:
        complain(error)
        return MISTAKE
    except (PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        complain(f"Cannot use {error.filename}: {error.strerror}. Choose another path.")
        return MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED


def _prepare_process() -> None:
    import jax
    import platformdirs

    from hmr_core.nn.allocator import keep_freed_memory

    keep_freed_memory()
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("hmr-jax") / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


if __name__ == "__main__":
    run_and_exit()
