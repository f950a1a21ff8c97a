"""The `hmr` command. Subcommands import JAX only once they run, so that `--help` is instant."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from hmr_cli import check, evaluate, export, extract, fit, label, predict, synth, train, view
from hmr_cli.process import prepare_process, run_alone
from hmr_cli.status import INTERRUPTED, MISTAKE, complain

COMMANDS = {"train": train, "evaluate": evaluate, "predict": predict, "synth": synth, "check": check, "label": label}
COMMANDS |= {"extract": extract, "fit": fit, "export": export, "view": view}


def run_and_exit(argv: Sequence[str] | None = None) -> NoReturn:
    """`main`, for a process of its own."""
    run_alone(lambda: main(argv))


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

    prepare_process()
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


if __name__ == "__main__":
    run_and_exit()
