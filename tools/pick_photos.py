"""Cuts a COCO keypoint file down to a few photos, for the overfitting check of docs/training.md.

It takes the first photos that list everyone, and whose labelled people are large enough to see on a small canvas.
"""

import argparse
import json
import math
from pathlib import Path

MIN_SIZE = 0.08  # the root of a person's area over the photo's long side


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--count", type=int, default=8)
    args = parser.parse_args()
    record = json.loads(args.source.read_text(encoding="utf-8-sig"))

    def suits(image: dict) -> bool:
        areas = [p["area"] for p in record["annotations"] if p["image_id"] == image["id"] and p["num_keypoints"]]
        smallest = math.sqrt(min(areas, default=0)) / max(image["width"], image["height"])
        return image.get("all_people_listed", True) and smallest >= MIN_SIZE

    chosen = {image["id"]: image for image in list(filter(suits, record["images"]))[: args.count]}
    folder = args.source.resolve().parent
    record["images"] = [image | {"file_name": str(folder / image["file_name"])} for image in chosen.values()]
    record["annotations"] = [person for person in record["annotations"] if person["image_id"] in chosen]
    with args.target.open("x") as file:
        json.dump(record, file)


if __name__ == "__main__":
    main()
