"""The datasets of single photos, and the files that CRMH and SPIN prepare. Each writer returns its scenes by image."""

import functools
import json
import pickle

import h5py
import numpy as np
import scipy.io

from hmr_core.geometry.camera import Camera
from hmr_core.scene import SceneKey
from tests.datasets.layouts.stage import Y_DOWN, Stage, named, pose_vector, save_image


def _joints(text):
    return [None if word == "-" else word.replace("l.", "left_").replace("r.", "right_") for word in text.split()]


_LIMBS = "l.shoulder r.shoulder l.elbow r.elbow l.wrist r.wrist l.hip r.hip l.knee r.knee l.ankle r.ankle"
_LEGS, _ARMS = "r.ankle r.knee r.hip l.hip l.knee l.ankle", "r.wrist r.elbow r.shoulder l.shoulder l.elbow l.wrist"
COCO_JOINTS = _joints(f"nose l.eye r.eye l.ear r.ear {_LIMBS}")
POSETRACK_JOINTS = _joints(f"nose neck head_top - - {_LIMBS}")
MPII_JOINTS = _joints(f"{_LEGS} pelvis thorax neck head_top {_ARMS}")
LSP_JOINTS = _joints(f"{_LEGS} {_ARMS} neck head_top")
PREPARED_JOINTS = LSP_JOINTS + _joints("pelvis thorax spine jaw head nose l.eye r.eye l.ear r.ear")
CROWD = (3.0, 4.0, 23.0, 34.0)


@functools.cache
def album(body, people):
    """Returns three scenes in their camera's frame, of one person and then of `people`."""
    stage, camera = Stage(body, Y_DOWN), Camera.from_focal(150, (128, 96))
    return [
        stage.film(
            SceneKey("album", frame=number),
            [stage.person(n, number + 4 * n, across=1.4 * n - 0.6, depth=-4 - n, rise=-0.9) for n in range(count)],
            {"": camera},
        )
        for number, count in enumerate((1, people, people))
    ]


def _photos(root, body, pattern, people=2, first=0):
    scenes = {pattern.format(number): scene for number, scene in enumerate(album(body, people), first)}
    for name, scene in scenes.items():
        save_image(root / name, scene.views[0].load())
    return scenes


def _pixels(person, joints):
    return named(person.sightings[0].keypoints, joints)


def _flagged(values, flags):
    return np.column_stack([values, np.broadcast_to(flags, len(values))])


def _corner_and_size(box):
    return [*box[:2], *np.subtract(box[2:], box[:2]).tolist()]


def _save_json(path, record):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record))


def write_coco(root, body, part="train2017"):
    """Everyone's nose is hidden and their left eye unlabelled. Each photo has a crowd, and a fourth has nobody."""
    scenes, images, labels = _photos(root / part, body, "{:012d}.jpg"), [], []
    for number, (name, scene) in enumerate(scenes.items()):
        images.append({"id": 50 + number, "file_name": name, "width": 128, "height": 96})
        shared = {"image_id": 50 + number, "category_id": 1, "area": 99.0}
        labels.append(shared | {"iscrowd": 1, "bbox": _corner_and_size(CROWD), "keypoints": [0] * 51})
        for person in scene.people:
            triples = _flagged(_pixels(person, COCO_JOINTS), [1, 0, *[2] * 15])
            box = _corner_and_size(person.sightings[0].box)
            labels.append(shared | {"iscrowd": 0, "bbox": box, "keypoints": triples.ravel().tolist()})
    images.append({"id": 99, "file_name": "empty.jpg", "width": 128, "height": 96})
    record = {"images": images[::-1], "annotations": labels, "categories": [{"id": 1, "name": "person"}]}
    _save_json(root / "annotations" / f"person_keypoints_{part}.json", record)
    return scenes


def _structs(records):
    """A MATLAB struct array, in which a field that one record lacks is empty."""
    fields = list({field: None for record in records for field in record})
    array = np.empty((1, len(records)), [(field, object) for field in fields])
    for column, record in enumerate(records):
        array[0, column] = tuple(record.get(field, np.zeros((0, 0))) for field in fields)
    return array


def write_mpii(root, body):
    """Joint 0 is hidden and joint 1 unlabelled. Points come in no order, among entries that must be passed over."""
    scenes, entries = _photos(root, body, "images/{:09d}.jpg"), []
    flags = {0: "0", 2: "1", 8: np.zeros((0, 0)), 9: np.zeros((0, 0))}
    for name, scene in scenes.items():
        people = []
        for person in scene.people:
            pixels = enumerate(_pixels(person, MPII_JOINTS) + 1)
            points = [{"id": n, "x": x, "y": y, "is_visible": flags.get(n, 1)} for n, (x, y) in pixels if n != 1]
            people.append({"scale": 0.4, "annopoints": {"point": _structs(points[::-1])}})
        bystanders = [{"scale": 0.2}, {"annopoints": {"point": {"id": 6, "x": 5, "y": 5}}}] * (len(people) - 1)
        entries.append({"image": {"name": name.removeprefix("images/")}, "annorect": _structs(people + bystanders)})
    entries += [entries[0] | {"image": {"name": name}} for name in ("040348287.jpg", "of_the_test_set.jpg")]
    entries.append({"image": {"name": "without_people.jpg"}})
    (root / "mpii_human_pose_v1_u12_2").mkdir()
    release = {"annolist": _structs(entries), "img_train": np.array([[1, 1, 1, 1, 0, 1]], np.uint8)}
    scipy.io.savemat(root / "mpii_human_pose_v1_u12_2" / "mpii_human_pose_v1_u12_1.mat", {"RELEASE": release})
    return scenes


def write_mpii_h5(root, body):
    """The same labels as `write_mpii`'s, a row for each person."""
    scenes = _photos(root, body, "images/{:09d}.jpg")
    rows = [(name.removeprefix("images/"), person) for name, scene in scenes.items() for person in scene.people]
    part = np.array([_pixels(person, MPII_JOINTS) + 1 for _, person in rows])
    part[:, 1] = 0
    (root / "annot").mkdir()
    with h5py.File(root / "annot" / "train.h5", "w") as file:
        visible = np.tile(np.arange(16.0) > 1, (len(rows), 1)).astype(float)
        file.update(imgname=np.array([name for name, _ in rows], "S"), part=part, visible=visible)
    return scenes


def _leeds_joints(scenes, flags):
    return np.array([_flagged(_pixels(scene.people[0], LSP_JOINTS) + 1, flags) for scene in scenes.values()])


def write_lsp(root, body, before=0):
    """Joint 0 is hidden. `before` rows of other photos come first."""
    scenes = _photos(root, body, "images/im{:04d}.jpg", people=1, first=1 + before)
    joints = np.concatenate([np.ones((before, 14, 3)), _leeds_joints(scenes, np.arange(14) == 0)])
    scipy.io.savemat(root / "joints.mat", {"joints": joints.T})
    return scenes


def write_lspet(root, body, high_resolution=True):
    """Joint 0 is hidden, and in the first edition is not where it says."""
    scenes = _photos(root, body, "im{:05d}.png" if high_resolution else "images/im{:05d}.jpg", people=1, first=8)
    joints = _leeds_joints(scenes, np.arange(14) != 0)
    joints[:, 0, :2] += 0 if high_resolution else 30
    scipy.io.savemat(root / "joints.mat", {"joints": joints.transpose(1, 2, 0)})
    return scenes


def write_posetrack(root, body, split="train"):
    """The nose is far outside. Second people have no box, and each frame has a region and a head without a body."""
    scenes, images, labels = _photos(root, body, f"images/{split}/000001_bonn_{split}/{{:06d}}.jpg", first=30), [], []
    left, top, right, bottom = CROWD
    outline = {"ignore_regions_x": [[left, right, 9], []], "ignore_regions_y": [[9, top, bottom], []]}
    for number, (name, scene) in enumerate(scenes.items(), 10000010030):
        images.append({"id": number, "file_name": name, "is_labeled": True} | outline)
        for track, person in enumerate(scene.people):
            triples = _flagged(_pixels(person, POSETRACK_JOINTS), [bool(joint) for joint in POSETRACK_JOINTS])
            triples[0, 0] = 2e5
            box = {} if track else {"bbox": _corner_and_size(person.sightings[0].box)}
            labels.append({"image_id": number, "track_id": track, "keypoints": triples.ravel().tolist()} | box)
        labels.append({"image_id": number, "track_id": 7, "keypoints": [0] * 51, "bbox_head": [100, 2, 8, 9]})
    images.append({"id": 1, "file_name": f"images/{split}/000001_bonn_{split}/000000.jpg", "is_labeled": False})
    _save_json(root / "annotations" / split / f"000001_bonn_{split}.json", {"images": images, "annotations": labels})
    return scenes


def _prepared_labels(person):
    """Returns 2D and centred 3D keypoints, without the right ear, and the pelvis."""
    flags, points = np.arange(24) < 23, named(person.keypoints3d, PREPARED_JOINTS)
    return _flagged(_pixels(person, PREPARED_JOINTS), flags), _flagged(points - points[14], flags), points[14]


def write_crmh(root, body, roots=False):
    """Writes `rcnn/train.pkl`, with names that omit `images/` and wrong sizes. Only first people have SMPL."""
    scenes, records = _photos(root / "images", body, "S{}_Eating.54138969_000001.jpg", first=5), []
    for name, scene in scenes.items():
        pixels, points, pelvises = map(np.array, zip(*map(_prepared_labels, scene.people), strict=True))
        record = {"filename": name, "width": 100, "height": 100, "kpts2d": pixels, "kpts3d": points}
        record["bboxes"] = np.array([person.sightings[0].box for person in scene.people], np.float32)
        record["pose"] = np.array([pose_vector(person.body) for person in scene.people])
        record["betas"] = np.array([person.body.betas for person in scene.people])
        record["has_smpl"] = (np.arange(len(points)) == 0).astype(int)
        records.append(record | ({"roots": 1000 * pelvises[:, None]} if roots else {}))
    (root / "rcnn").mkdir()
    (root / "rcnn" / "train.pkl").write_bytes(pickle.dumps(records, 3))
    return scenes


def write_spin(root, body, keypoints=True, **more):
    """Writes `train.npz`, with the rows of one image apart."""
    scenes = _photos(root, body, "images/S{}_Eating.54138969_000001.jpg", first=5)
    rows = [(name, scene.people[n]) for n in (0, 1) for name, scene in scenes.items() if scene.people[n:]]
    boxes = np.array([person.sightings[0].box for _, person in rows])
    pixels, points, _ = map(np.array, zip(*(_prepared_labels(person) for _, person in rows), strict=True))
    np.savez(
        root / "train.npz",
        imgname=[name for name, _ in rows],
        center=(boxes[:, :2] + boxes[:, 2:]) / 2,
        scale=(boxes[:, 2:] - boxes[:, :2]).max(1) / 200,
        pose=[pose_vector(person.body) for _, person in rows],
        shape=[person.body.betas for _, person in rows],
        **({"part": pixels, "S": points} if keypoints else {}) | more,
    )
    return scenes
