"""Gathers what the starter weights may be trained on, and keeps a quarter of the photos of people for validation.

python -m tools.starter_data SOURCE data/starter

SOURCE holds the scenery folders of docs/synthetic.md, and people/open.json in COCO's keypoint format.
"""

import argparse
import json
import shutil
from pathlib import Path

from hmr_core.data.synthetic.lifelike.postures import is_validation_photo
from hmr_core.data.synthetic.lifelike.scenery import KINDS

_SHOWS_PEOPLE = "city.jpg"  # a panorama, in which they would be taught as background


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for kind in KINDS:
        left_out = shutil.ignore_patterns(_SHOWS_PEOPLE)
        shutil.copytree(args.source / kind, args.out / kind, ignore=left_out, dirs_exist_ok=True)
    labels = json.loads((args.source / "people" / "open.json").read_text())
    for photo in labels["images"]:
        copy = args.out / photo["file_name"]
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(args.source / "people" / photo["file_name"], copy)
    for name, validates in {"train": False, "validation": True}.items():
        photos = [photo for photo in labels["images"] if is_validation_photo(photo["id"]) == validates]
        people = [person for person in labels["annotations"] if is_validation_photo(person["image_id"]) == validates]
        (args.out / f"{name}.json").write_text(json.dumps(labels | {"images": photos, "annotations": people}))
        print(f"{name}.json: {len(people)} people in {len(photos)} photos")


if __name__ == "__main__":
    main()
