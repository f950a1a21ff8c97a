"""Write labelled synthetic scenes: images, COCO keypoints, and the true cameras and body parameters."""

import argparse
from pathlib import Path

from hmr_cli.options import LEVELS, add_output_options, at_least
from hmr_cli.status import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_options(parser)
    parser.add_argument("--scenes", type=at_least(1), default=16, metavar="N", help="how many (16)")
    parser.add_argument("--level", choices=LEVELS, default="full")
    parser.add_argument("--views", type=at_least(1), default=1, metavar="N", help="cameras around each scene (1)")
    parser.add_argument(
        "--size", type=at_least(32), nargs=2, metavar=("WIDTH", "HEIGHT"), help="the level's by default"
    )
    parser.add_argument("--seed", type=at_least(0), default=0)
    parser.add_argument(
        "--backgrounds", type=Path, metavar="DIR", help="photos to use instead of drawn rooms; see docs/synthetic.md"
    )
    parser.add_argument("--body", default="open", metavar="FILE", help="an SMPL file instead of the open body")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    import smpl_jax
    from hmr_core.data.synthetic import SyntheticScenes, export
    from hmr_core.io import outputs

    scenes = SyntheticScenes(
        smpl_jax.load(args.body),
        args.level,
        seed=args.seed,
        count=args.scenes,
        size=args.size and tuple(args.size),
        views=args.views,
        backgrounds=args.backgrounds,
    )
    outputs.claim(args.out, [export.LABELS], export.IMAGES, args.overwrite)
    with tqdm(total=len(scenes), unit="scene", disable=None, leave=False) as bar:
        export.write_scenes(scenes, args.out, bar.update)
    print(f"Scenes written: {len(scenes)}. They are in {args.out}.")
    return DONE
