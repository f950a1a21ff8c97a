"""Synthetic scenes on disk, as a COCO keypoint file that also carries the cameras and bodies."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from hmr_core.data.synthetic.generator import SyntheticScenes
from hmr_core.io.atomic import replacing
from hmr_core.io.images import write_image
from hmr_core.prefetch import core_count, prefetch
from hmr_core.scene import Person, Scene, Sighting
from smpl_jax.skeletons import COCO, SUPERSET

FORMAT_VERSION = 1
IMAGES, LABELS = "images", "annotations.json"


def write_scenes(scenes: SyntheticScenes, folder: Path, on_scene: Callable[[], Any] = lambda: None) -> None:
    """Writes every view as an image, and all labels into one JSON file."""

    def render(index: int) -> Scene:
        scene = scenes[index]
        for view in scene.views:
            write_image(folder / IMAGES / view.source, view.load())
        return scene

    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for scene in prefetch(render, range(len(scenes)), threads=core_count(), ahead=2 * core_count()):
        for index, view in enumerate(scene.views):
            assert view.camera
            (width, height), camera = view.size, dataclasses.asdict(view.camera)
            image = {"id": len(images) + 1, "file_name": f"{IMAGES}/{view.source}", "width": width, "height": height}
            images.append(image | {"scene": scene.key.frame, "camera": camera})
            people = [_sighting(seen) | _body(scene, person) for person, seen in scene.sighted(index)]
            for labels in (*people, *(_sighting(region) | {"iscrowd": 1} for region in view.ignore)):
                annotations.append({"id": len(annotations) + 1, "image_id": len(images), **labels})
        on_scene()
    info = {
        "description": scenes.name,
        "format_version": FORMAT_VERSION,
        "body": dataclasses.asdict(scenes.fingerprint),
    }
    categories = [{"id": 1, "name": "person", "keypoints": COCO.joints}]
    record = {"info": info, "categories": categories, "images": images, "annotations": annotations}
    with replacing(folder / LABELS) as partial:
        partial.write_text(json.dumps(record, default=np.ndarray.tolist))


def _sighting(sighting: Sighting) -> dict[str, Any]:
    assert sighting.keypoints and sighting.visible is not None
    slots = COCO.slots_in(SUPERSET)
    points, visible = sighting.keypoints.points[slots].tolist(), sighting.visible[slots].tolist()
    return {
        "category_id": 1,
        "iscrowd": 0,
        "bbox": np.concatenate([sighting.box[:2], sighting.box[2:] - sighting.box[:2]]),
        "area": sighting.area,
        "keypoints": [value for (x, y), shown in zip(points, visible, strict=True) for value in (x, y, 1 + shown)],
        "num_keypoints": len(COCO),
    }


def _body(scene: Scene, person: Person) -> dict[str, Any]:
    assert person.body
    pose = Rotation.from_matrix(person.body.rotations).as_rotvec()
    parameters = {"betas": person.body.betas, "global_orient": pose[0], "body_pose": pose[1:].ravel()}
    return {"person": scene.people.index(person), **parameters, "transl": person.body.transl}
