"""MPI-INF-3DHP, and the two datasets that share its joints: MuCo-3DHP and MuPoTS-3D."""

import json

import numpy as np
import scipy.io

from hmr_core.geometry.camera import Camera
from hmr_core.scene import SceneKey
from tests.datasets.layouts.stage import Y_DOWN, Stage, Written, named, save_footage, save_image

# Their "head" and "head_top" count as Human3.6M's jaw and head.
_ALL_28 = (
    *(None, None, None, "spine", "pelvis", "neck", "jaw", "head"),
    *(
        None,
        "left_shoulder",
        "left_elbow",
        "left_wrist",
        None,
        None,
        "right_shoulder",
        "right_elbow",
        "right_wrist",
        None,
    ),
    *("left_hip", "left_knee", "left_ankle", None, None, "right_hip", "right_knee", "right_ankle", None, None),
)
MUPOTS_JOINTS = (
    *("head", "neck", "right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow", "left_wrist"),
    *("right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle", "pelvis", "spine", "jaw"),
)
UNIVERSAL_SCALE = 1.07
"""How much larger than the true skeleton `univ_annot3` is, about the pelvis."""


def write_3dhp(root, body, subjects=("S8",), cameras=(0, 2, 7, 8), frames=11, stride=10, videos=False):
    """Labels all 14 cameras, and writes the videos of some, or else every `stride`-th frame already extracted."""
    stage, written = Stage(body), Written(root)
    rig = [stage.camera(47 * n, [[230 + n, 0, 78], [0, 231, 83], [0, 0, 1]], (160, 160), 4.0) for n in range(14)]
    for subject in subjects:
        for take in (1, 2):
            folder, actor = f"{subject}/Seq{take}", int(subject[1:])
            scenes = [
                stage.film(
                    SceneKey("3dhp", subject, f"Seq{take}", frame),
                    [stage.person(actor, actor + 4 * take + frame)],
                    {f"{folder}/imageFrames/video_{n}/frame_{frame + 1:06d}.jpg": rig[n] for n in cameras},
                )
                for frame in range(frames)
            ]
            for view, n in enumerate(cameras):
                save_footage(root, f"{folder}/imageSequence/video_{n}.avi", written.add(scenes), view, stride, videos)
            _write_calibration(root / folder / "camera.calibration", rig)
            world = np.array([named(scene.people[0].keypoints3d, _ALL_28) for scene in scenes])
            points = [1000 * camera.from_world(world) for camera in rig]
            annotations = {
                "annot2": [camera.project(world) for camera in rig],
                "annot3": points,
                "univ_annot3": [UNIVERSAL_SCALE * (one - one[:, 4:5]) + one[:, 4:5] for one in points],
            }
            cells = {name: _cells([[one.reshape(frames, -1)] for one in by]) for name, by in annotations.items()}
            numbering = {"cameras": np.arange(14), "frames": np.arange(frames)[:, None]}
            scipy.io.savemat(root / folder / "annot.mat", cells | numbering, do_compression=True)
    return written


def write_mupots(root, body, sequences=range(1, 21), frames=2, people=2, invalid=()):
    """Writes `MultiPersonTestSet` itself. Of person p, joint p in the dataset's order is marked as occluded.

    Args:
        invalid: The sequence's name, frame and person of each `isValidFrame` that is 0. They stay in the scenes.
    """
    stage, written = Stage(body, Y_DOWN), Written(root)
    for number in sequences:
        name, size = f"TS{number}", (256, 256) if number <= 5 else (384, 216)
        camera = Camera(np.array([[260.0 + number, 0, size[0] / 2 + 3], [0, 262, size[1] / 2 - 2], [0, 0, 1]]), size)
        annotations, occlusions = [], []
        for frame in range(frames):
            cast = _before_camera(stage, number + frame, people)
            scene = stage.film(SceneKey("mupots", "", name, frame), cast, {f"{name}/img_{frame:06d}.jpg": camera})
            save_image(root / scene.views[0].source, written.add([scene])[0].views[0].load())
            annotations.append([_struct(p, (name, frame, n) not in invalid) for n, p in enumerate(scene.people)])
            occlusions.append([np.eye(17, dtype=np.uint8)[None, n] for n in range(people)])
        scipy.io.savemat(root / name / "annot.mat", {"annotations": _cells(annotations)})
        scipy.io.savemat(root / name / "occlusion.mat", {"occlusion_labels": _cells(occlusions)})
    return written


def write_muco(root, body, images=3):
    """Writes the composites of Moon et al., with one to three people each. Each one's first joint is hidden."""
    stage, written, document = Stage(body, Y_DOWN), Written(root), {"images": [], "annotations": []}
    for number in range(images):
        focal, centre = [250.0 + number, 251.0], [126.0, 131.0 - number]
        camera = Camera(np.array([[focal[0], 0, centre[0]], [0, focal[1], centre[1]], [0, 0, 1]]), (256, 256))
        folder, identity = ("augmented_set", "unaugmented_set")[number % 2], 100 + 7 * number
        name = f"{folder}/{number // 2 + 1}/{number:06d}.jpg"
        cast = _before_camera(stage, number, 1 + number % 3)
        (scene,) = written.add([stage.film(SceneKey("muco", "", folder, identity), cast, {name: camera})])
        save_image(root / name, scene.views[0].load())
        document["images"].append({"id": identity, "file_name": name, "width": 256, "height": 256})
        document["images"][-1] |= {"f": focal, "c": centre}
        for person in scene.people:
            joints, (sighting,) = (*MUPOTS_JOINTS, *[None] * 4), person.sightings
            annotation = {
                "id": len(document["annotations"]),
                "image_id": identity,
                "bbox": [*sighting.box[:2], *(sighting.box[2:] - sighting.box[:2])],
                "keypoints_img": named(sighting.keypoints, joints).tolist(),
                "keypoints_cam": (1000 * named(person.keypoints3d, joints)).tolist(),
                "keypoints_vis": [False] + [True] * 20,
            }
            document["annotations"].append(annotation)
    document["annotations"].sort(key=lambda annotation: -annotation["image_id"])
    (root / "MuCo-3DHP.json").write_text(json.dumps(document))
    return written


def _before_camera(stage, pose, count):
    return [stage.person(n, pose + 3 * n, across=1.1 * n - 1, depth=-4.2 - 0.7 * n, rise=-1) for n in range(count)]


def _struct(person, valid):
    points = 1000 * named(person.keypoints3d, MUPOTS_JOINTS).T * valid
    return {
        "annot2": named(person.sightings[0].keypoints, MUPOTS_JOINTS).T * valid,
        "annot3": points,
        "univ_annot3": UNIVERSAL_SCALE * (points - points[:, 14:15]) + points[:, 14:15],
        "isValidFrame": np.uint8(valid),
    }


def _cells(rows):
    cells = np.empty((len(rows), len(rows[0])), object)
    for index in np.ndindex(cells.shape):
        cells[index] = rows[index[0]][index[1]]
    return cells


def _write_calibration(path, rig):
    lines = ["Skeletool Camera Calibration File V1.0"]
    for number, camera in enumerate(rig):
        intrinsic, extrinsic = np.eye(4), np.eye(4)
        intrinsic[:3, :3], extrinsic[:3, :3], extrinsic[:3, 3] = camera.intrinsics, camera.rotation, camera.translation
        extrinsic[:3, 3] *= 1000
        lines += [f"name          {number}", "  sensor      10 10", "  size        {} {}".format(*camera.size)]
        lines += ["  animated    0", "  intrinsic   " + "".join(f"{value:.7g} " for value in intrinsic.flat)]
        lines += ["  extrinsic   " + "".join(f"{value:.7g} " for value in extrinsic.flat), "  radial      0"]
    path.write_text("\n".join(lines) + "\n")
