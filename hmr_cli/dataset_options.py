"""How the commands that read a dataset are told which of its scenes are meant."""

import argparse
from typing import Any


def add_dataset_options(parser: argparse.ArgumentParser, datasets: tuple[str, ...], split: str) -> None:
    parser.add_argument("dataset", choices=datasets)
    parser.add_argument("--split", help=f"by default, {split}")
    parser.add_argument("--option", metavar="KEY=VALUE", nargs="+", action="extend", help="its reader's options")
    parser.add_argument("--config", metavar="FILE:VARIANT", help="take the split and options that this run trains on")


def split_and_options(args: argparse.Namespace) -> tuple[str | None, dict[str, Any]]:
    """Returns the split, if one is named, and the reader's options. Those given outright overrule the config's."""
    from hmr_cli.config_files import read_config
    from hmr_cli.methods import typed_config
    from smpl_jax.errors import InputError

    split, options = args.split, {}
    if args.config:
        source = getattr(typed_config(read_config(args.config, [])).data, args.dataset, None)
        if source is None or source.prepared:
            raise InputError(f"{args.config} does not read {args.dataset}'s own files. Leave out --config.")
        split, options = split or source.split, source.options
    if "prepared" in (given := given_options(args)):
        raise InputError(f"This command works on {args.dataset}'s own files. Leave out --option prepared.")
    return split, options | given


def given_options(args: argparse.Namespace) -> dict[str, str]:
    """Returns the pairs of `--option` as text, which the reader converts: the camera 00_00 is not the number 0."""
    from smpl_jax.errors import InputError

    pairs = [pair.partition("=") for pair in args.option or ()]
    if wrong := [key for key, sign, _ in pairs if not sign]:
        raise InputError(f"--option takes KEY=VALUE; got {wrong[0]}.")
    return {key: text for key, _, text in pairs}
