"""Compares lifelike scenes' people with photos', and times them: python benchmarks/lifelike.py FILE [SCENERY]"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import smpl_jax
from hmr_core.data.synthetic import SyntheticScenes
from smpl_jax.skeletons import COCO, SUPERSET

SIZE, COUNT, TIMED = (160, 120), 400, 100
SHOULDERS, WRISTS, ANKLES = slice(5, 7), slice(9, 11), slice(15, 17)


def describe(people: list[tuple]) -> dict[str, str]:
    """Each person is their image's number, their box's height over its long side, and their keypoints and flags."""
    images, heights, points, visible = map(np.array, zip(*people, strict=True))
    largest = [heights[images == image].max() for image in np.unique(images)]
    left, right = points[np.isfinite(points[:, SHOULDERS]).all((1, 2)), SHOULDERS, 0].T
    return {
        "People in an image that has any": f"{len(images) / len(largest):.1f}",
        "Box height over the image's long side: quartiles": quartiles(heights),
        "The same, for each image's tallest": quartiles(largest),
        "Facing the camera": f"{np.mean(left > right):.0%}",
        "Noses visible": f"{visible[:, 0].mean():.0%}",
        "Wrists visible": f"{visible[:, WRISTS].mean():.0%}",
        "Neither ankle visible": f"{1 - visible[:, ANKLES].any(1).mean():.0%}",
    }


def quartiles(values: np.ndarray | list) -> str:
    return ", ".join(f"{value:.2f}" for value in np.percentile(values, (25, 50, 75)))


def photographed(path: Path) -> list[tuple]:
    record = json.loads(path.read_text(encoding="utf-8-sig"))
    sides = {image["id"]: max(image["width"], image["height"]) for image in record["images"]}
    people = []
    for person in filter(lambda person: person["num_keypoints"], record["annotations"]):
        image, keypoints = person["image_id"], np.reshape(person["keypoints"], (-1, 3))
        points = np.where(keypoints[:, 2:] > 0, keypoints[:, :2], np.nan)
        people.append((image, person["bbox"][3] / sides[image], points, keypoints[:, 2] == 2))
    return people


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="a COCO keypoint file")
    parser.add_argument("scenery", type=Path, nargs="?")
    args, body, slots = parser.parse_args(), smpl_jax.load("open"), COCO.slots_in(SUPERSET)
    drawn = [
        (scene.key.frame, (seen.box[3] - seen.box[1]) / SIZE[0], seen.keypoints.points[slots], seen.visible[slots])
        for scene in SyntheticScenes(body, "lifelike", count=COUNT, size=SIZE, backgrounds=args.scenery)
        for _, seen in scene.sighted(0)
    ]
    real, synthetic = describe(photographed(args.annotations)), describe(drawn)
    print("| | Photos | `lifelike` at 4:3 |\n| --- | ---: | ---: |")
    print("\n".join(f"| {name} | {real[name]} | {synthetic[name]} |" for name in real))

    scenes, started = SyntheticScenes(body, "lifelike", count=TIMED, backgrounds=args.scenery), time.process_time()
    for scene in scenes:
        scene.views[0].load()
    print(f"\nScenes of 448x448 in a second of processor time: {TIMED / (time.process_time() - started):.0f}")


if __name__ == "__main__":
    main()
