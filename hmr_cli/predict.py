"""Recover every person's mesh from photos, video or a calibrated take, and write overlays and results.npz."""

import argparse
import re
from pathlib import Path

from hmr_cli.options import (
    above_zero,
    add_lmt_options,
    add_output_options,
    add_precision_option,
    add_predictor_options,
    at_least,
    first_given,
)
from hmr_cli.rig_options import add_rig_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="*", metavar="INPUT", help="photos, videos and folders, or one take")
    parser.add_argument("--weights", metavar="W", help="a run folder, a weights file or a .pth; LMT's for a take")
    add_output_options(parser)
    add_predictor_options(
        parser, "the weights' SMPL file, or for weights on the open body, one to refit the results to"
    )
    add_precision_option(parser)
    parser.add_argument("--focal", type=float, metavar="PX", help="the focal length in pixels; assumed otherwise")
    parser.add_argument("--no-overlays", action="store_true", help="write only the results")
    parser.add_argument("--tiles", type=at_least(2), metavar="N", help="find small people in parts enlarged N times")

    add = parser.add_argument_group("video").add_argument
    add("--smooth", action=argparse.BooleanOptionalAction, help="by default one camera's motion is, and a take's not")
    add("--top-view", action="store_true", help="add a view from above to the overlay video, which shows depth")
    add("--camera", type=at_least(0), metavar="N", help="record from this machine's camera N, until Ctrl-C")
    add("--seconds", type=above_zero, metavar="S", help="or for this long")

    add = parser.add_argument_group("predicting from a take").add_argument
    rig_only = [
        *add_rig_options(parser),
        add("--up", metavar="AXIS", help="x, y, z, -x, -y, -z or three numbers such as 0,0,1; estimated otherwise"),
        *add_lmt_options(parser.add_argument_group("LMT")),
        add("--skip-checks", action="store_true", default=None, help="go on even if the rig seems wrong"),
    ]
    parser.set_defaults(rig_only={action.dest: action.option_strings[0] for action in rig_only if action.dest != "fps"})
    # Otherwise argparse takes the value in `--up -y` for an option.
    parser._negative_number_matcher = re.compile(r"-[xyzXYZ]$|-\.?\d")


def run(args: argparse.Namespace) -> int:
    from smpl_jax.errors import InputError

    if args.top_view and args.no_overlays:
        raise InputError("--top-view is drawn into the overlay video, which --no-overlays leaves out. Omit one.")
    if args.calibration is None:
        _check_one_camera(args)
        return _one_camera(args)
    if args.focal is not None:
        raise InputError("--focal is for photos, and the calibration has each camera's focal length. Omit it.")
    if option := first_given(args, ("camera", "seconds", "tiles")):
        raise InputError(f"{option} is for one camera, not for a take with --calibration. Omit it.")
    from hmr_cli import rig_predict

    return rig_predict.run(args)


def _one_camera(args: argparse.Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    import smpl_jax

    # The starter's body is known without its weights, and is unpacked on another core during the imports.
    with ThreadPoolExecutor(1) as pool:
        body = pool.submit(smpl_jax.load, "open") if args.weights is None else None
        from hmr_cli import camera_predict

    return camera_predict.run(args, body.result() if body else None)


def _check_one_camera(args: argparse.Namespace) -> None:
    from hmr_core.io.video import is_video
    from smpl_jax.errors import InputError

    if given := [option for name, option in args.rig_only.items() if getattr(args, name) is not None]:
        raise InputError(f"{given[0]} is for a take from several cameras. Add --calibration FILE, or omit it.")
    if not args.inputs and args.camera is None:
        raise InputError("Name photos, videos or folders, or a live camera with --camera 0.")
    if args.seconds is not None and args.camera is None:
        raise InputError("--seconds is how long a live camera is recorded. Add --camera 0, or omit it.")
    if args.fps is not None and not any(is_video(path) or not path.suffix or path.is_dir() for path in args.inputs):
        raise InputError("--fps is for a take or a folder of frames. Name the folder, or omit it.")
