"""Finds the smallest people that a network sees in a 1920 x 1080 image, with and without `--tiles`.

python benchmarks/tiling.py --weights W [--level easy] [--scenes 6]
"""

import argparse

import cv2
import numpy as np

import bmp_jax
from hmr_core import Scene, View
from hmr_core.data.synthetic.generator import SyntheticScenes
from hmr_core.tiling import Tiled

SIZE = np.array([1920, 1080])
SIDES = (1080, 760, 540, 380, 270, 190)  # to which a scene is scaled, on a plain ground


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--level", default="easy")
    parser.add_argument("--scenes", type=int, default=6)
    args = parser.parse_args()
    bmp, rng = bmp_jax.load(args.weights), np.random.default_rng(0)
    scenes = SyntheticScenes(bmp.body, args.level, poses="held_out", size=(1080, 1080))
    print("Mean height in pixels, and the people found (and false ones) with no tiles, --tiles 2 and --tiles 4")
    for side in SIDES:
        heights, counts = [], np.zeros((3, 2), int)
        for scene in map(scenes.__getitem__, range(args.scenes)):
            corner, image = rng.integers(SIZE - side + 1), np.full((*SIZE[::-1], 3), 128, np.uint8)
            small = cv2.resize(scene.views[0].load(), (side, side), interpolation=cv2.INTER_AREA)
            image[corner[1] : corner[1] + side, corner[0] : corner[0] + side] = small
            boxes = np.array([seen.box for _, seen in scene.sighted(0)]).reshape(-1, 2, 2) * side / 1080 + corner
            tall = boxes[:, 1, 1] - boxes[:, 0, 1]
            heights += tall.tolist()
            for row, predictor in enumerate((bmp, Tiled(bmp, 2), Tiled(bmp, 4))):
                pixels = predictor.predict([Scene(scene.key, (View.of(image),))])[0].pixels
                corners = np.stack([pixels.min(1), pixels.max(1)], 1)
                found = (np.abs(corners[:, None] - boxes).max((2, 3)) < 0.3 * tall).any(0).sum()
                counts[row] += found, len(pixels) - found
        print(f"{np.mean(heights):5.0f}", *(f"{found:4} of {len(heights)} ({false})" for found, false in counts))


if __name__ == "__main__":
    main()
