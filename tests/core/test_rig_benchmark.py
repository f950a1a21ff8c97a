import dataclasses

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hmr_core.evaluation.metrics import angles
from hmr_core.evaluation.multiview import SyntheticRigBenchmark
from hmr_core.subjects import merge_seen, overlap
from smpl_jax.skeletons import COCO
from tests.people import people_at

INDICES = np.arange(0, 6890, 100)


def shifted_truth(scene, shift, point_shift):
    (person,) = scene.people
    pose = Rotation.from_matrix(person.body.rotations).as_rotvec().reshape(1, 72)
    return people_at(
        np.zeros((17, 2)),
        [1.0],
        betas=person.body.betas[None],
        global_orient=pose[:, :3],
        body_pose=pose[:, 3:],
        transl=person.body.transl[None] + shift,
        keypoints3d=person.keypoints3d.as_skeleton(COCO).points[None] + shift,
        points=person.vertices[None, INDICES] + point_shift,
    )


def test_known_shifts_score_their_length_and_a_distant_mesh_is_a_miss(either_body):
    benchmark = SyntheticRigBenchmark(either_body, "solo", 3, views=2, indices=INDICES)
    for index, shift in enumerate(([0.032, 0, 0], [0, 0.072, 0], [0, 0, 0.6])):
        scene = benchmark.scenes[index]
        benchmark.add(scene, shifted_truth(scene, np.array(shift), np.array([0, 0.01, 0])))
    metrics = benchmark.metrics()
    expected = {"mpjpe": 52, "pve": 52, "points_after_fit": 52, "points_before_fit": 10, "pa_mpjpe": 0, "angle": 0}
    expected |= {"recall": 2 / 3, "precision": 2 / 3, "pck_matched": 1, "auc": (24 + 16) / 62}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert 150 < metrics["mean_pose_pve"] < 700


def test_boxes_reach_the_predictor_only_when_granted(open_body):
    for boxes in (False, True):
        benchmark = SyntheticRigBenchmark(open_body, "solo", 1, views=2, boxes=boxes)
        shown = benchmark.scenes[0].without_labels()
        assert not shown.people and (shown.hints is not None) == boxes
        assert ("true boxes" in benchmark.protocol()["hints"]) == boxes
    assert dataclasses.astuple(shown.hints[0])[1] is None  # never the pelvis


def test_angles_agree_with_scipy():
    first, second = Rotation.random(50, rng=1), Rotation.random(50, rng=2)
    np.testing.assert_allclose(angles(first.as_matrix(), second.as_matrix()), (first.inv() * second).magnitude())


def test_overlap_goes_by_subject_where_a_dataset_names_them():
    trained = merge_seen({"h36m": ["S1"], "coco": []}, {"h36m": ["S5", "S1"], "synthetic-v1-easy": ["7"]})
    assert trained["h36m"] == ["S1", "S5"]
    assert overlap(trained, {"h36m": ["S9"], "3dhp": ["S1"], "synthetic-v1-easy": ["8"]}) == {}
    assert overlap({"muco": []}, {"3dhp": ["S8"]}) == {"3dhp": []}
    tested = {"h36m": ["S5", "S9"], "coco": [], "synthetic-v2-solo": ["7"]}
    assert overlap(trained, tested) == {"h36m": ["S5"], "coco": [], "synthetic-v2-solo": ["7"]}
