"""Score trained weights on a benchmark, and write a report with overlays."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hmr_cli.options import (
    LEVELS,
    LMT_OPTIONS,
    add_lmt_options,
    add_output_options,
    add_predictor_options,
    at_least,
    claim_results,
    first_given,
)
from hmr_cli.status import DONE

if TYPE_CHECKING:
    from hmr_core.evaluation.benchmark import Benchmark
    from hmr_core.scene import Predictor

_SCENES, _VIEWS = 500, 4
_OWN_OPTIONS = {"synthetic": ("level", "scenes", "seed"), "coco": ("data", "images")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", help="a run folder, a weights file, or the authors' .pth")
    parser.add_argument("--benchmark", required=True, choices=list(_OWN_OPTIONS))
    add_output_options(parser)
    add_predictor_options(parser)
    parser.add_argument("--overlays", type=at_least(0), default=24, metavar="N", help="draw the first N scenes (24)")
    synthetic = parser.add_argument_group("synthetic benchmark")
    synthetic.add_argument("--level", choices=LEVELS, help="by default full, or the one that a demo trains on")
    synthetic.add_argument("--scenes", type=at_least(1), metavar="N", help=f"how many ({_SCENES})")
    synthetic.add_argument("--seed", type=at_least(0), help="another list of scenes (0)")
    coco = parser.add_argument_group("coco benchmark")
    coco.add_argument("--data", type=Path, metavar="FILE", help="a JSON file in COCO's keypoint format")
    coco.add_argument("--images", type=Path, metavar="DIR", help="its photos' folder, if not the file's own")
    lmt = parser.add_argument_group("LMT")
    lmt.add_argument("--views", type=at_least(2), metavar="N", help=f"cameras around each scene ({_VIEWS})")
    lmt.add_argument("--boxes", choices=["found", "dataset"], help="where people's boxes come from; see the config")
    add_lmt_options(lmt)


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from hmr_cli.methods import method_of
    from hmr_core.evaluation.benchmark import evaluate
    from hmr_core.evaluation.report import PAGE_NAME
    from smpl_jax.errors import InputError

    for name, options in _OWN_OPTIONS.items():
        if name != args.benchmark and (given := first_given(args, options)):
            raise InputError(f"{given} belongs to --benchmark {name}. Leave it out, or choose that benchmark.")
    if args.benchmark == "coco" and not args.data:
        raise InputError("--benchmark coco needs --data FILE, a JSON file in COCO's keypoint format.")

    predictor, benchmark = _for_lmt(args) if method_of(args.weights) == "lmt" else _for_bmp(args)
    claim_results(args)
    with tqdm(total=len(benchmark.scenes), unit="scene", disable=None, leave=False) as bar:
        report = evaluate(predictor, benchmark, args.out, args.overlays, bar.update)

    print(report.title)
    for label, value, meaning in report.rows():
        print(f"  {label:<26}{value:>10}   {meaning}")
    for flag in report.flags:
        print(flag)
    print(f"The report is {args.out / PAGE_NAME}.")
    return DONE


def _for_bmp(args: argparse.Namespace) -> tuple[Predictor, Benchmark]:
    import bmp_jax
    from hmr_core.evaluation.coco import CocoBenchmark
    from hmr_core.evaluation.synthetic import SyntheticBenchmark
    from smpl_jax.errors import InputError

    bmp = bmp_jax.load(args.weights, args.body, threshold=args.threshold)
    if given := first_given(args, ("views", "boxes", *LMT_OPTIONS)):
        raise InputError(f"{given} is for LMT, and {args.weights} holds BMP's weights. Leave it out.")
    body = bmp.body
    if args.benchmark == "coco":
        return bmp, CocoBenchmark(args.data, args.images)
    level = args.level or bmp.config.benchmark_level
    return bmp, SyntheticBenchmark(body, level, args.scenes or _SCENES, args.seed or 0)


def _for_lmt(args: argparse.Namespace) -> tuple[Predictor, Benchmark]:
    from hmr_cli.methods import load_lmt
    from hmr_core.evaluation.multiview import SyntheticRigBenchmark
    from smpl_jax.errors import InputError

    if args.benchmark != "synthetic":
        raise InputError(f"{args.weights} holds LMT's weights, which need several views. Use --benchmark synthetic.")
    lmt = load_lmt(args, args.threshold)
    return lmt, SyntheticRigBenchmark(
        lmt.body,
        args.level or lmt.config.benchmark_level,
        args.scenes or _SCENES,
        args.seed or 0,
        views=args.views or _VIEWS,
        boxes=(args.boxes or lmt.config.find.boxes) == "dataset",
        indices=lmt.indices,
    )
