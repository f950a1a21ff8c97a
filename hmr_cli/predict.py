"""Recover every person's mesh from photos, and write overlays and results.npz."""

import argparse
from pathlib import Path

from hmr_cli.options import add_output_options, add_predictor_options, claim_results
from hmr_cli.status import DONE, MISTAKE, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="PHOTO_OR_FOLDER")
    parser.add_argument("--weights", default="starter", metavar="W", help="a run folder, a weights file or a .pth")
    add_output_options(parser)
    add_predictor_options(parser)
    parser.add_argument("--focal", type=float, metavar="PX", help="the focal length in pixels; assumed otherwise")
    parser.add_argument("--no-overlays", action="store_true", help="write only results.npz")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    import bmp_jax
    from hmr_core.io import results
    from hmr_core.io.photos import OVERLAYS, check_focal, list_photos, read_photo
    from hmr_core.pipeline import run_predictor
    from smpl_jax.errors import InputError

    photos = list_photos(args.inputs, args.out)
    if args.focal is not None:
        check_focal(args.focal, photos.values())
    bmp = bmp_jax.load(args.weights, args.body, threshold=args.threshold)
    writer = results.ResultsWriter(bmp)
    claim_results(args)

    found = run_predictor(
        bmp,
        lambda source: read_photo(source, photos[source], args.focal),
        photos,
        args.out / OVERLAYS,
        0 if args.no_overlays else None,
    )
    done = failed = 0
    try:
        for source, result in zip(
            photos, tqdm(found, total=len(photos), unit="photo", disable=None, leave=False), strict=True
        ):
            if isinstance(result, InputError):
                complain(result)
                writer.add_unreadable(source)
                failed += 1
            else:
                writer.add(result.scene.views[0], result.people)
                done += 1
    finally:
        if done:  # whatever stopped the run, what was found is kept
            writer.write(args.out / results.FILE_NAME, complete=done + failed == len(photos))

    if done:
        print(f"People found: {writer.rows}. Photos done: {done} of {len(photos)}. The results are in {args.out}.")
        if args.focal is None and writer.rows:
            print("Distances rest on an assumed focal length. Give --focal if you know it.")
    return MISTAKE if failed else DONE
