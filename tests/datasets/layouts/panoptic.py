"""CMU Panoptic as its toolbox downloads it: centimetres, y down, a JSON file for each frame."""

import json

import numpy as np

from hmr_core import Lens
from hmr_core.scene import SceneKey
from tests.datasets.layouts.stage import Y_DOWN, Stage, Written, named, save_footage

SEQUENCES = ("160422_haggling1", "160422_mafia2", "160422_ultimatum1", "160906_pizza1")
_COCO19 = (
    *("neck", "nose", "pelvis", "left_shoulder", "left_elbow", "left_wrist", "left_hip", "left_knee", "left_ankle"),
    *("right_shoulder", "right_elbow", "right_wrist", "right_hip", "right_knee", "right_ankle"),
    *("left_eye", "left_ear", "right_eye", "right_ear"),
)
_DISTORTION = (-0.28, 0.18, 0.001, -0.002, -0.05)


def write_panoptic(root, body, sequences=SEQUENCES, labelled=(10, 20), people=2, stride=10, videos=False):
    """Writes two HD cameras' footage, and labels that begin later than it does. Nobody's right ear is confident."""
    stage, written = Stage(body, Y_DOWN), Written(root)
    intrinsics = [[240.0, 0, 158], [0, 239, 93], [0, 0, 1]]
    rig = {
        name: stage.camera(bearing, intrinsics, (320, 180), 3.8, Lens(_DISTORTION))
        for name, bearing in (("00_03", 90), ("00_16", 10), ("00_30", 200), ("01_01", 300))
    }
    for number, sequence in enumerate(sequences):
        scenes = [
            stage.film(
                SceneKey("panoptic", "", sequence, frame),
                [stage.person(n, number + 3 * n + frame, across=1.2 * n - 0.7, depth=0.3 * n) for n in range(people)],
                {f"{sequence}/hdImgs/{name}/{name}_{frame:08d}.jpg": rig[name] for name in ("00_16", "00_30")},
            )
            for frame in range(max(labelled) + 1)
        ]
        for view, name in enumerate(("00_16", "00_30")):
            save_footage(root, f"{sequence}/hdVideos/hd_{name}.mp4", scenes, view, stride, videos)
        calibration = {"calibDataSource": "160422_calib_norm", "cameras": [_camera(*pair) for pair in rig.items()]}
        (root / sequence / f"calibration_{sequence}.json").write_text(json.dumps(calibration))
        (folder := root / sequence / "hdPose3d_stage1_coco19").mkdir()
        for scene in written.add([scenes[frame] for frame in labelled]):
            bodies = [{"id": 5 + n, "joints19": _joints(person)} for n, person in enumerate(scene.people)]
            record = {"version": 0.7, "univTime": 33.4 * scene.key.frame, "fpsType": "hd_29_97", "bodies": bodies}
            (folder / f"body3DScene_{scene.key.frame:08d}.json").write_text(json.dumps(record))
    return written


def _joints(person):
    return np.column_stack([100 * named(person.keypoints3d, _COCO19), [0.7] * 18 + [0.05]]).ravel().tolist()


def _camera(name, camera):
    panel, node = map(int, name.split("_"))
    return {
        "name": name,
        "type": "vga" if panel else "hd",
        "resolution": camera.size,
        "panel": panel,
        "node": node,
        "K": camera.intrinsics.tolist(),
        "distCoef": _DISTORTION,
        "R": camera.rotation.tolist(),
        "t": (100 * camera.translation[:, None]).tolist(),
    }
