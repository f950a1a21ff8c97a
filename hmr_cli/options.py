"""Options that several subcommands share."""

import argparse
from collections.abc import Callable
from pathlib import Path


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be {lowest} or more")
        return int(text)

    return whole_number


def add_predictor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--body", metavar="FILE", help="the SMPL file of the weights, if not where their config says")
    parser.add_argument("--threshold", type=float, metavar="SCORE", help="the lowest score to keep, from 0 to 1")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write into")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output in that folder")


def claim_output(folder: Path, names: tuple[str, ...], overwrite: bool) -> None:
    """Makes the output folder, refusing to write over earlier output unless asked to."""
    from smpl_jax.errors import InputError

    earlier = [name for name in names if (folder / name).exists()]
    if earlier and not overwrite:
        raise InputError(f"{folder} already holds {earlier[0]}. Choose another --out, or add --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)
