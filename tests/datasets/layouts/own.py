"""The format for a user's own data, written from docs/datasets.md."""

import json

import cv2

from hmr_core.geometry.lens import Lens
from hmr_core.scene import SceneKey
from tests.datasets.layouts.photos import COCO_JOINTS
from tests.datasets.layouts.stage import Z_UP, Stage, Written, named, pose_vector, save_image

JOINTS = [*COCO_JOINTS[::-1], None]
_DISTORTION = (-0.3, 0.1, 0.002, -0.001, 0.0)


def save_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_own(root, body, bodies=True, gender="neutral"):
    """Writes two frames of two people on a rig with wide lenses, in millimetres. The second has no 2D labels."""
    stage, written, lines = Stage(body, Z_UP), Written(root), []
    intrinsics = [[110.0, 0, 62], [0, 111, 49], [0, 0, 1]]
    rig = {f"cam{n}": stage.camera(100 * n, intrinsics, (128, 96), 3.5, Lens(_DISTORTION)) for n in range(3)}
    for frame in range(2):
        cast = [stage.person(n, frame + 3 * n, across=1.6 * n - 0.8) for n in range(2)]
        sources = {f"{name}/{frame}.png": camera for name, camera in rig.items()}
        (scene,) = written.add([stage.film(SceneKey("own", "Ann", "walk", frame), cast, sources)])
        for view in scene.views:
            save_image(root / view.source, view.load())
        people = [{"keypoints3d": (1000 * named(person.keypoints3d, JOINTS)).tolist()} for person in scene.people]
        people[0]["views"] = [
            {"box": seen.box.tolist(), "keypoints": named(seen.keypoints, JOINTS).tolist()}
            for seen in scene.people[0].sightings
        ]
        for record, label in zip(people, (person.body for person in scene.people if bodies), strict=False):
            record |= {"pose": pose_vector(label).tolist(), "betas": label.betas.tolist(), "gender": gender}
            record["transl"] = (1000 * label.transl).tolist()
        views = [{"image": source, "camera": name} for source, name in zip(sources, rig, strict=True)]
        lines.append({"subject": "Ann", "sequence": "walk", "frame": frame, "views": views, "people": people})
    save_lines(root / "train.jsonl", lines)

    cameras = [
        {"name": name, "size": camera.size, "K": intrinsics, "dist": _DISTORTION}
        | {"rvec": cv2.Rodrigues(camera.rotation)[0].ravel().tolist(), "t": (1000 * camera.translation).tolist()}
        for name, camera in rig.items()
    ]
    (root / "calibrations").mkdir()
    (root / "calibrations" / "studio.json").write_text(json.dumps({"cameras": cameras}))
    header = {"joints": JOINTS, "unit": "mm", "up": "z", "calibration": "studio.json"}
    (root / "dataset.json").write_text(json.dumps(header | {"body": "open" if body.fingerprint.is_open else "smpl"}))
    return written
