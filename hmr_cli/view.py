"""Show the people and cameras of results.npz in 3D, in a browser on this machine."""

import argparse
import importlib.util

from hmr_cli.export import add_up_option
from hmr_cli.status import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="results.npz, or its folder")
    parser.add_argument("--body", metavar="FILE", help="the SMPL file of the results, unless they are the open body's")
    parser.add_argument("--port", type=int, default=8080, help="the first port to try (8080)")
    add_up_option(parser)


def run(args: argparse.Namespace) -> int:
    from hmr_core.export.recording import read_recording
    from smpl_jax.errors import InputError

    if not importlib.util.find_spec("viser"):
        raise InputError('hmr view needs viser. Install it with: pip install "hmr-jax[view]"')
    if not 0 <= args.port < 2**16:
        raise InputError(f"--port {args.port}: give a number up to 65535, or 0 for any free port.")
    recording = read_recording(args.results, args.up)
    if args.body and recording.fingerprint.is_open:
        raise InputError(f"{recording.path} holds the open body's parameters, which need no --body. Omit it.")
    from hmr_core.viewer import Viewer

    with Viewer(recording, recording.own_body(args.body), args.port) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl+C stops the viewer.", flush=True)
        try:
            viewer.run()
        except KeyboardInterrupt:
            return DONE
