"""Human3.6M as it is downloaded, as Learnable Triangulation lays it out, and the SMPL fits that go with either."""

import json
import pickle

import cv2
import h5py
import numpy as np
from cdflib.cdfwrite import CDF

from hmr_core import Lens
from hmr_core.scene import SceneKey
from tests.datasets.layouts.stage import Z_UP, Stage, Written, named, pose_vector, save_footage, save_image

TRAIN, TEST = ("S1", "S5", "S6", "S7", "S8"), ("S9", "S11")
SIZES = {"54138969": (1000, 1002), "55011271": (1000, 1000), "58860488": (1000, 1000), "60457274": (1000, 1002)}
# Each clip's action number, trial and files' name. S9's Greeting-2 is damaged, and S11's Directions-2 lacks a video.
CLIPS = {
    "Directions-1": (2, 1, "Directions 1"),
    "Directions-2": (2, 2, "Directions"),
    "Greeting-2": (5, 2, "Greeting"),
    "WalkingDog-1": (15, 1, "WalkDog 1"),
}
ALL_ACTIONS = "Directions Discussion Eating Greeting Phoning Posing Purchases Sitting SittingDown Smoking TakingPhoto"
ALL_ACTIONS += " Waiting Walking WalkingDog WalkingTogether"

_RAW_JOINTS = (
    *(
        "pelvis",
        "right_hip",
        "right_knee",
        "right_ankle",
        None,
        None,
        "left_hip",
        "left_knee",
        "left_ankle",
        None,
        None,
    ),
    *("pelvis", "spine", "neck", "jaw", "head", "neck", "left_shoulder", "left_elbow", "left_wrist", *[None] * 4),
    *("neck", "right_shoulder", "right_elbow", "right_wrist", *[None] * 4),
)
_LT_JOINTS = (
    *(
        "right_ankle",
        "right_knee",
        "right_hip",
        "left_hip",
        "left_knee",
        "left_ankle",
        "pelvis",
        "spine",
        "neck",
        "head",
    ),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist", "jaw"),
)
# The tangential terms are several times the real ones, so that OpenCV's formula would be seen to be wrong.
RADIAL, TANGENTIAL = (-0.2, 0.24, -0.003), (-0.012, 0.009)


def distorted_pixels(points, intrinsics):
    """Projects points in a camera's frame by the dataset's own formula."""
    rays = points[:, :2] / points[:, 2:]
    r2 = (rays**2).sum(1, keepdims=True)
    scale = 1 + sum(k * r2 ** (n + 1) for n, k in enumerate(RADIAL))
    scale = scale + TANGENTIAL[0] * rays[:, 1:] + TANGENTIAL[1] * rays[:, :1]
    return (rays * scale + r2 * TANGENTIAL[::-1]) * intrinsics.diagonal()[:2] + intrinsics[:2, 2]


def write_h36m(root, body, subjects=TEST, clips=("Directions-1",), frames=6, stride=5, videos=False, masks=False):
    """Writes the raw download, with its videos or else with every `stride`-th frame already extracted."""
    stage, written = Stage(body, Z_UP), Written(root)
    write_metadata(root, stage, clips)
    for subject in subjects:
        for clip in clips:
            name = CLIPS[clip][2]
            source = f"images/{subject}_{name.replace(' ', '_')}.{{}}_{{:06d}}.jpg"
            scenes = written.add(_perform(stage, subject, clip, range(frames), source, distorted=True))
            for view, camera in enumerate(SIZES):
                _write_labels(root / subject, f"{name}.{camera}", scenes, view, masks)
                if (subject, name, camera) != ("S11", "Directions", "54138969"):
                    save_footage(root, f"{subject}/Videos/{name}.{camera}.mp4", scenes, view, stride, videos)
    return written


def write_h36m_lt(root, body, subjects=TEST, clips=("Directions-1",), frames=(0, 5), undistorted=False):
    """Writes Learnable Triangulation's labels and frames."""
    stage, written, rows = Stage(body, Z_UP), Written(root), []
    write_metadata(root, stage, clips)
    actions = [f"{action}-{trial}" for action in ALL_ACTIONS.split() for trial in (1, 2)]
    for subject in subjects:
        for clip in clips:
            source = f"processed/{subject}/{clip}/imageSequence{'-undistorted' * undistorted}/{{}}/img_{{:06d}}.jpg"
            for scene in written.add(_perform(stage, subject, clip, frames, source, not undistorted)):
                (person,), lost = scene.people, (subject, clip) == ("S11", "Directions-2")
                boxes = np.rint([sighting.box[[1, 0, 3, 2]] + 0.5 for sighting in person.sightings])
                boxes[:lost] = 0
                for view in scene.views[lost:]:
                    save_image(root / view.source, view.load())
                points = 1000 * named(person.keypoints3d, _LT_JOINTS)
                rows.append(((TRAIN + TEST).index(subject), actions.index(clip), scene.key.frame, points, boxes))

    cameras = np.zeros((7, 4), [("R", "f4", (3, 3)), ("t", "f4", (3, 1)), ("K", "f4", (3, 3)), ("dist", "f4", 5)])
    for row, subject in zip(cameras, TRAIN + TEST, strict=True):
        dist = [*RADIAL[:2], *TANGENTIAL, RADIAL[2]]
        row[:] = [(c.rotation, 1000 * c.translation[:, None], c.intrinsics, dist) for c in _rig(stage, subject)]
    fields = [("subject_idx", "i1"), ("action_idx", "i1"), ("frame_idx", "i2"), ("keypoints", "f4", (17, 3))]
    table = np.array(rows, [*fields, ("bbox_by_camera_tlbr", "i2", (4, 4))])
    labels = {"subject_names": [*TRAIN, *TEST], "camera_names": list(SIZES), "action_names": actions}
    (root / "extra").mkdir()
    np.save(root / "extra/human36m-multiview-labels-GTbboxes.npy", labels | {"cameras": cameras, "table": table})
    return written


def write_substitute_fits(folder, written, stride=5):
    """Writes the true bodies as I2L-MeshNet's JSON files."""
    fits = {}
    for key, scene in written.scenes.items():
        if key.frame % stride == 0:
            (action, trial, _), label = CLIPS[key.sequence], scene.people[0].body
            fit = {"pose": pose_vector(label).tolist(), "shape": label.betas.tolist(), "trans": label.transl.tolist()}
            fits.setdefault(key.subject[1:], {}).setdefault(action, {}).setdefault(trial, {})[key.frame] = fit
    folder.mkdir(parents=True, exist_ok=True)
    for number, actions in fits.items():
        (folder / f"Human36M_subject{number}_smpl_param.json").write_text(json.dumps(actions))
    return folder


def write_mosh(folder, written):
    """Writes the true bodies as the MoSh files: every fifth frame, in each camera's axes, upside down, not placed."""
    clips = {}
    for key, scene in sorted(written.scenes.items()):
        if key.frame % 5 == 0:
            clips.setdefault((key.subject, CLIPS[key.sequence][2]), []).append(scene)
    for (subject, name), scenes in clips.items():
        (folder / subject).mkdir(parents=True, exist_ok=True)
        for number, view in enumerate(scenes[0].views):
            labels = [scene.people[0].body for scene in scenes]
            poses = np.array([pose_vector(label) for label in labels])
            for pose, label in zip(poses, labels, strict=True):
                pose[:3] = cv2.Rodrigues(view.camera.rotation @ label.rotations[0] * [1, -1, -1])[0].ravel()
            record = {"new_poses": poses, "betas": labels[0].betas.astype(float)}
            (folder / subject / f"{name}_cam{number}_aligned.pkl").write_bytes(pickle.dumps(record, 2))
    return folder


def write_metadata(root, stage, clips):
    """The real file maps all 30 clips. This one maps only those that are written."""
    rigs = [_rig(stage, f"S{number}") for number in range(1, 12)]
    numbers = []
    for view in range(4):
        for r, position in ((rig[view].rotation, rig[view].position) for rig in rigs):
            angles = np.arctan2(-r[1, 2], r[2, 2]), np.arcsin(r[0, 2]), np.arctan2(-r[0, 1], r[0, 0])
            numbers += [*angles, *(1000 * position)]
    for camera in rigs[0]:
        numbers += [*camera.intrinsics.diagonal()[:2], *camera.intrinsics[:2, 2], *RADIAL, *TANGENTIAL]
    rows = [["", "", *(f"S{number}" for number in range(1, 12))], [1, 1, *["_ALL 1"] * 11]]
    rows += [[*CLIPS[clip][:2], *[CLIPS[clip][2]] * 11] for clip in clips]
    mapping = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    root.mkdir(parents=True, exist_ok=True)
    w0 = " ".join(f"{number:.15g}" for number in numbers)
    (root / "metadata.xml").write_text(f'<?xml version="1.0"?><root><mapping>{mapping}</mapping><w0>[{w0}]</w0></root>')


def _rig(stage, subject, distorted=True):
    lens = Lens.of_human36m(*RADIAL[:2], *TANGENTIAL, RADIAL[2]) if distorted else None
    return [
        stage.camera(
            25 + 88 * n + int(subject[1:]), [[1145 + n, 0, 512], [0, 1143, 515 - n], [0, 0, 1]], size, lens=lens
        )
        for n, size in enumerate(SIZES.values())
    ]


def _perform(stage, subject, clip, frames, source, distorted):
    rig, actor = dict(zip(SIZES, _rig(stage, subject, distorted), strict=True)), int(subject[1:])
    return [
        stage.film(
            SceneKey("h36m", subject, clip, frame),
            [stage.person(actor, actor + sum(CLIPS[clip][:2]) + frame, across=0.6)],
            {source.format(name, frame + 1): camera for name, camera in rig.items()},
        )
        for frame in frames
    ]


def _write_labels(folder, name, scenes, view, masks):
    camera = scenes[0].views[view].camera
    points = [1000 * camera.from_world(named(scene.people[0].keypoints3d, _RAW_JOINTS)) for scene in scenes]
    write_cdf(folder / f"MyPoseFeatures/D3_Positions_mono/{name}.cdf", points)
    pixels = [distorted_pixels(one, camera.intrinsics) for one in points]
    write_cdf(folder / f"MyPoseFeatures/D2_Positions/{name}.cdf", pixels)
    if not masks:
        return
    path = folder / f"MySegmentsMat/ground_truth_bb/{name}.mat"
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        references = file.create_dataset("Masks", (len(scenes), 1), h5py.ref_dtype)
        for frame, scene in enumerate(scenes):
            left, top, right, bottom = np.rint(scene.people[0].sightings[view].box + 0.5).astype(int)
            mask = np.zeros(camera.size, np.uint8)  # MATLAB stores by columns
            mask[left:right, top:bottom] = 1
            references[frame, 0] = file.create_dataset(f"#refs#/{frame}", data=mask, compression=1).ref


def write_cdf(path, frames):
    poses = np.reshape(frames, (1, len(frames), -1)).astype(np.float32)
    path.parent.mkdir(parents=True, exist_ok=True)
    spec = {"Variable": "Pose", "Data_Type": CDF.CDF_FLOAT, "Num_Elements": 1, "Rec_Vary": True, "Compress": 0}
    with CDF(path, {"Majority": "row_major"}, delete=True) as file:
        file.write_var(spec | {"Dim_Sizes": poses.shape[1:]}, var_data=poses)
