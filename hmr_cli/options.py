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
    parser.add_argument("--overwrite", action="store_true", help="delete earlier output in that folder")


def claim_results(args: argparse.Namespace) -> None:
    """Readies `--out` for predictions. A report there goes too, as it would no longer describe them."""
    from hmr_core.evaluation.report import JSON_NAME, PAGE_NAME
    from hmr_core.io import outputs, photos, results

    outputs.claim(args.out, (results.FILE_NAME, JSON_NAME, PAGE_NAME), photos.OVERLAYS, args.overwrite)
