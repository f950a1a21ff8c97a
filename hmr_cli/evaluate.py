"""Score trained weights on a benchmark, and write a report with overlays."""

import argparse
from pathlib import Path

from hmr_cli.options import add_output_options, add_predictor_options, at_least, claim_results
from hmr_cli.status import DONE

_SCENES = 500
_OWN_OPTIONS = {"synthetic": ("level", "scenes", "seed"), "coco": ("data", "images")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", help="a run folder, a weights file, or the authors' .pth")
    parser.add_argument("--benchmark", required=True, choices=list(_OWN_OPTIONS))
    add_output_options(parser)
    add_predictor_options(parser)
    parser.add_argument("--overlays", type=at_least(0), default=24, metavar="N", help="draw the first N images (24)")
    synthetic = parser.add_argument_group("synthetic benchmark")
    synthetic.add_argument("--level", choices=["easy", "full"], help="by default full, but easy for a demo's weights")
    synthetic.add_argument("--scenes", type=at_least(1), metavar="N", help=f"how many ({_SCENES})")
    synthetic.add_argument("--seed", type=at_least(0), help="another list of scenes (0)")
    coco = parser.add_argument_group("coco benchmark")
    coco.add_argument("--data", type=Path, metavar="FILE", help="a JSON file in COCO's keypoint format")
    coco.add_argument("--images", type=Path, metavar="DIR", help="its photos' folder, if not the file's own")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    import bmp_jax
    from hmr_core.evaluation.benchmark import Benchmark, evaluate
    from hmr_core.evaluation.coco import CocoBenchmark
    from hmr_core.evaluation.report import PAGE_NAME
    from hmr_core.evaluation.synthetic import SyntheticBenchmark
    from smpl_jax.errors import InputError

    for name, options in _OWN_OPTIONS.items():
        if name != args.benchmark and (given := [option for option in options if getattr(args, option) is not None]):
            raise InputError(f"--{given[0]} belongs to --benchmark {name}. Leave it out, or choose that benchmark.")
    if args.benchmark == "coco" and not args.data:
        raise InputError("--benchmark coco needs --data FILE, a JSON file in COCO's keypoint format.")

    bmp = bmp_jax.load(args.weights, args.body, threshold=args.threshold)
    body = bmp.body
    benchmark: Benchmark
    if args.benchmark == "coco":
        benchmark = CocoBenchmark(args.data, args.images)
    else:
        level = args.level or bmp.config.benchmark_level
        benchmark = SyntheticBenchmark(body, level, args.scenes or _SCENES, args.seed or 0)
    claim_results(args)
    with tqdm(total=len(benchmark.scenes), unit="image", disable=None, leave=False) as bar:
        report = evaluate(bmp, benchmark, args.out, args.overlays, bar.update)

    print(report.title)
    for label, value, meaning in report.rows():
        print(f"  {label:<26}{value:>10}   {meaning}")
    print(f"The report is {args.out / PAGE_NAME}.")
    return DONE
