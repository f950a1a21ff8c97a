"""Recover every person's mesh from photos or a calibrated take, and write overlays and results.npz."""

import argparse
import re
from pathlib import Path

from hmr_cli.options import add_lmt_options, add_output_options, add_predictor_options, claim_results
from hmr_cli.rig_options import add_rig_options
from hmr_cli.status import DONE, MISTAKE, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="PHOTO_OR_FOLDER", help="or one take's folder")
    parser.add_argument("--weights", metavar="W", help="a run folder, a weights file or a .pth; LMT's for a take")
    add_output_options(parser)
    add_predictor_options(parser)
    parser.add_argument("--focal", type=float, metavar="PX", help="the focal length in pixels; assumed otherwise")
    parser.add_argument("--no-overlays", action="store_true", help="write only results.npz")

    add = parser.add_argument_group("predicting from a take").add_argument
    rig_only = [
        *add_rig_options(parser),
        add("--up", metavar="AXIS", help="x, y, z, -x, -y, -z or three numbers such as 0,0,1; estimated otherwise"),
        *add_lmt_options(parser.add_argument_group("LMT")),
        add("--skip-checks", action="store_true", default=None, help="go on even if the rig seems wrong"),
    ]
    parser.set_defaults(rig_only={action.dest: action.option_strings[0] for action in rig_only})
    # Otherwise argparse takes the value in `--up -y` for an option.
    parser._negative_number_matcher = re.compile(r"-[xyzXYZ]$|-\.?\d")


def run(args: argparse.Namespace) -> int:
    from smpl_jax.errors import InputError

    if args.calibration is None:
        if given := [option for name, option in args.rig_only.items() if getattr(args, name) is not None]:
            raise InputError(f"{given[0]} is for a take from several cameras. Add --calibration FILE, or omit it.")
        return _run_on_photos(args)
    if args.focal is not None:
        raise InputError("--focal is for photos, and the calibration has each camera's focal length. Omit it.")
    from hmr_cli import rig_predict

    return rig_predict.run(args)


def _run_on_photos(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    import bmp_jax
    from hmr_core.io import results
    from hmr_core.io.photos import OVERLAYS, check_focal, list_photos, read_photo
    from hmr_core.pipeline import run_predictor
    from smpl_jax.errors import InputError

    photos = list_photos(args.inputs, args.out)
    if args.focal is not None:
        check_focal(args.focal, photos.values())
    bmp = bmp_jax.load("starter" if args.weights is None else args.weights, args.body, threshold=args.threshold)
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
