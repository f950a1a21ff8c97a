import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from hmr_core.data.coco import CocoScenes
from hmr_core.evaluation.coco import CocoBenchmark
from hmr_core.io.images import write_image
from smpl_jax import InputError
from tests.people import people_at

LAYOUT = np.random.default_rng(1).random((17, 2))


def person(image_id, left, top, side, flags=2):
    keypoints = np.column_stack([LAYOUT * side + (left, top), np.broadcast_to(flags, 17)])
    labels = {"keypoints": keypoints.ravel().tolist(), "num_keypoints": int(np.count_nonzero(keypoints[:, 2]))}
    return {
        "image_id": image_id,
        "category_id": 1,
        "bbox": [left, top, side, side],
        "area": side**2 / 2,
        "iscrowd": 0,
    } | labels


def write_file(folder, annotations, count=1, **image_fields):
    images = [{"id": n, "file_name": f"{n}.png", "width": 8, "height": 6} | image_fields for n in range(count, 0, -1)]
    for image in images:
        write_image(folder / image["file_name"], np.zeros((6, 8, 3), np.uint8))
    annotations = [labels | {"id": n} for n, labels in enumerate(annotations, 1)]
    record = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1, "name": "person"}]}
    (folder / "labels.json").write_text(json.dumps(record))
    return folder / "labels.json"


def noisy_detections(rng, annotations):
    """Hits of every quality, duplicates, misses and strays, with tied scores."""
    truths = [np.reshape(labels["keypoints"], (17, 3))[:, :2] for labels in annotations for _ in range(rng.integers(3))]
    near = [truth + rng.normal(0, rng.uniform(0, 0.07) * np.ptp(truth), (17, 2)) for truth in truths]
    strays = [LAYOUT * rng.uniform(20, 200) + rng.uniform(0, 600, 2) for _ in range(rng.choice([0, 2, 25]))]
    keypoints = np.reshape(near + strays, (-1, 17, 2))
    return people_at(keypoints, np.round(rng.random(len(keypoints)) + 0.5 * (np.arange(len(keypoints)) < len(near)), 1))


def assert_equal_to_pycocotools(path, rng):
    truth, benchmark, detections = COCO(path), CocoBenchmark(path), []
    for image_id, scene in zip(sorted(truth.imgs), benchmark.scenes, strict=True):
        people = noisy_detections(rng, truth.imgToAnns[image_id])
        benchmark.add(scene, people)
        for score, points in zip(people.score, people.keypoints2d, strict=True):
            keypoints = np.column_stack([points, np.ones(17)]).ravel().tolist()
            detections.append({"image_id": image_id, "category_id": 1, "score": score, "keypoints": keypoints})
    peer = COCOeval(truth, truth.loadRes(detections), "keypoints")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    ours = [benchmark.metrics()[name] for name in ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar", "recall")]
    assert 0.05 < ours[0] < 0.95
    np.testing.assert_allclose(ours, peer.stats[:7], atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_equals_pycocotools(tmp_path, seed):
    rng, annotations = np.random.default_rng(seed), []
    for image_id in rng.integers(1, 31, 110).tolist():
        kind = rng.choice(["person", "box only", "crowd"], p=[0.75, 0.15, 0.1])
        flags = rng.integers(0, 3, 17) * (kind == "person")
        annotations.append(
            person(image_id, *rng.uniform(0, 300, 2), rng.uniform(25, 220), flags) | {"iscrowd": int(kind == "crowd")}
        )
    assert_equal_to_pycocotools(write_file(tmp_path, annotations, count=34), rng)


def test_average_precision_equals_pycocotools_on_real_labels(shared_data, tmp_path):
    record = json.loads((shared_data / "real/people/open.json").read_text())
    for image in record["images"]:
        image |= {"all_people_listed": True, "file_name": str(shared_data / "real/people" / image["file_name"])}
    (tmp_path / "open.json").write_text(json.dumps(record))
    assert_equal_to_pycocotools(tmp_path / "open.json", np.random.default_rng(0))


@pytest.mark.parametrize(("listed", "precision"), [(True, 1 / 3), (False, 1 / 2)])
def test_unlisted_people_excuse_only_detections_away_from_labelled_ones(tmp_path, listed, precision):
    benchmark = CocoBenchmark(write_file(tmp_path, [person(1, 0, 0, 100)], all_people_listed=listed))
    elsewhere, wrong_pose, right = LAYOUT * 100 + 300, LAYOUT[::-1] * 100, LAYOUT * 100
    benchmark.add(benchmark.scenes[0], people_at([elsewhere, wrong_pose, right], [0.9, 0.8, 0.7]))
    assert benchmark.metrics()["ap"] == pytest.approx(precision)
    assert benchmark.metrics()["precision"] == pytest.approx(precision)


def test_a_missing_box_area_and_category_follow_from_the_keypoints(tmp_path):
    path = write_file(tmp_path, [person(1, 0, 0, 100) | {"bbox": [0] * 4, "area": 0, "category_id": None}])
    ((_, sighting),) = CocoScenes(path)[0].sighted(0)
    np.testing.assert_allclose(sighting.box, 100 * np.concatenate([LAYOUT.min(0), LAYOUT.max(0)]))
    assert sighting.area == pytest.approx(0.53 * np.ptp(100 * LAYOUT, axis=0).prod())


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = write_file(tmp_path, [person(1, 0, 0, 100)])
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(CocoScenes(path)[0].people[0].sightings[0].keypoints.points, LAYOUT * 100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["annotations"][0].update(keypoints=[1, 2, 2]), r"annotations\.0\.keypoints.*51 numbers"),
        (lambda file: file["annotations"][0].pop("bbox"), r"annotations\.0\.bbox"),
        (lambda file: file["annotations"][0].update(image_id=9), "image_id 9"),
        (lambda file: file["annotations"][0].update(category_id=0), "category_id 0"),
        (lambda file: file["annotations"][0].update(area=-1), r"annotations\.0\.area"),
        (lambda file: file["annotations"][0].update(keypoints=[0.5, 0.5, 2] * 17), "Give pixels"),
        (lambda file: file["annotations"].clear(), "labels nobody"),
        (lambda file: file["categories"][0].update(name="dog"), "which category"),
        (lambda file: file["images"].append(file["images"][0]), "2 images have the id 1"),
        (lambda file: file["images"][0].update(file_name="gone.png"), r"gone\.png"),
        (lambda file: file["images"][0].update(width=80), "8x6 upright"),
        (lambda file: file["categories"][0].update(keypoints=["head"] * 17), "other keypoints"),
    ],
)
def test_mistakes_in_a_file_are_named(tmp_path, change, message):
    path = write_file(tmp_path, [person(1, 0, 0, 100)])
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match=message):
        CocoScenes(path)[0].views[0].load()
