import dataclasses

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hmr_core.capture.anatomy import SWAPS, pelvis
from hmr_core.capture.matching import find_people
from hmr_core.capture.vertical import estimate_up, parse_up
from smpl_jax.errors import InputError
from tests.capture.studio import crowd, detect, distance, moved, person, ring

TILT = Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix()


def errors(found, people):
    """Each true person's distance to the nearest one found, of whom there must be as many."""
    assert len(found) == len(people)
    return np.array([min(distance(each.keypoints3d, true) for each in found) for true in people])


@pytest.mark.parametrize(("views", "count"), [(2, 1), (2, 3), (4, 5), (31, 2)])
def test_exact_keypoints_give_back_everyone(views, count):
    cameras, people = ring(views), crowd(count)
    found = find_people(cameras, detect(cameras, people))
    assert errors(found, people).max() < 1e-6
    assert all(each.observed[..., 2].all() and 0.5 < each.score <= 1 for each in found)


def test_the_order_of_cameras_and_of_people_does_not_matter():
    cameras, rng = ring(6), np.random.default_rng(0)
    detections = detect(cameras, crowd(3), noise=0.02)
    for seen in detections:
        seen[..., 2] = rng.uniform(0, 1, (3, 17))
    order = rng.permutation(6)
    shuffled = find_people([cameras[view] for view in order], [rng.permutation(detections[view]) for view in order])
    for one, other in zip(find_people(cameras, detections), shuffled, strict=True):
        np.testing.assert_allclose(other.keypoints3d, one.keypoints3d, atol=1e-6)
        np.testing.assert_array_equal(other.observed, one.observed[order])


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_people_move_turn_and_rescale_with_the_world(scale):
    cameras, shift = ring(3), scale * np.array([4e5, -6e6, 300])
    detections = detect(cameras, crowd(2), noise=0.02)
    there = find_people(moved(cameras, TILT, shift, scale), detections)
    for one, other in zip(find_people(cameras, detections), there, strict=True):
        np.testing.assert_allclose((other.keypoints3d - shift) @ TILT / scale, one.keypoints3d, atol=1e-6)
        np.testing.assert_allclose(other.hint.boxes, one.hint.boxes, atol=1e-3)


# Two views cannot tell the few centimetres by which a face alone, the third swap, is off.
@pytest.mark.parametrize(("views", "swap"), [(v, s) for v in (2, 4) for s in range(1, len(SWAPS)) if (v, s) != (2, 3)])
def test_sides_confused_in_one_view_are_repaired(views, swap):
    cameras, true = ring(views), person(swap)
    clean = detect(cameras, true)
    (found,) = find_people(cameras, [clean[0][:, SWAPS[swap]], *clean[1:]])
    np.testing.assert_array_equal(found.observed, np.concatenate(clean))
    assert distance(found.keypoints3d, true) < 1e-6


def test_outliers_and_missing_points_cost_little():
    cameras, people, rng = ring(5), crowd(3), np.random.default_rng(0)
    detections = detect(cameras, people, noise=0.01)
    for seen in detections:
        fate = rng.random((3, 17))
        seen[fate < 0.1, :2] = rng.uniform(0, 240, (np.sum(fate < 0.1), 2))
        seen[fate > 0.9], seen[fate > 0.95] = 0, np.nan
    assert errors(find_people(cameras, detections), people).max() < 0.02


def test_a_point_that_one_view_shows_is_unknown_but_kept():
    cameras = ring(3)
    detections = detect(cameras, person(0))
    detections[0][0, 9] = detections[1][0, 9] = 0
    (found,) = find_people(cameras, detections)
    assert np.flatnonzero(np.isnan(found.keypoints3d).any(1)).tolist() == [9]
    assert (found.trust[:, 9] > 0).tolist() == [False, False, True]


@pytest.mark.parametrize("degrees", [1, 25])
def test_a_wrong_camera_is_outvoted(degrees):
    cameras, true = ring(4), person(0)
    detections = detect(cameras, true, noise=0.003)
    turn = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    cameras[1] = dataclasses.replace(
        cameras[1], rotation=turn @ cameras[1].rotation, translation=turn @ cameras[1].translation
    )
    assert errors(find_people(cameras, detections), [true]) < 0.006


@pytest.mark.parametrize("seed", range(10))
def test_bystanders_of_single_cameras_are_not_fused(seed):
    cameras, rng = ring(4, seed), np.random.default_rng(seed)
    detections = detect(cameras, person(seed), noise=0.01)
    for view in (0, 1):
        (stranger,) = detect([cameras[view]], person(20 + 2 * seed + view, *rng.uniform(-2, 2, 2)), noise=0.01)
        detections[view] = np.concatenate([stranger, detections[view]])
    assert errors(find_people(cameras, detections), [person(seed)]) < 0.02


def test_two_views_of_four_are_enough_and_a_double_detection_is_one_person():
    cameras, people = ring(4), crowd(2)
    detections = [*detect(cameras[:2], people[[0, 0, 1]], 0.01), *detect(cameras[2:], people[:1], 0.01, seed=1)]
    first, second = find_people(cameras, detections)
    assert errors([first, second], people).max() < 0.03
    assert not second.observed[2:].any() and np.isnan(second.hint.boxes[2:]).all()


@pytest.mark.parametrize("number", range(5))
def test_the_hint_encloses_the_mesh_snugly(number):
    cameras, true = ring(3), person(number)
    (found,) = find_people(cameras, detect(cameras, true))
    np.testing.assert_allclose(found.hint.pelvis, true[11:13].mean(0), atol=1e-6)
    for camera, box in zip(cameras, found.hint.boxes, strict=True):
        pixels = camera.project(person(number, mesh=True))
        margins = np.concatenate([pixels.min(0) - box[:2], box[2:] - pixels.max(0)]) / np.ptp(pixels, axis=0).max()
        assert margins.min() > -0.02 and margins.max() < 0.2


def test_hips_that_no_camera_sees_are_put_below_the_shoulders():
    people, up = np.array([person(number) for number in range(5)]), np.array([0.0, 1, 0])
    hips, halves = people[:, 11:13].mean(1), np.where(np.arange(17)[:, None] < 11, people, np.nan)
    np.testing.assert_allclose([pelvis(whole, up) for whole in people], hips)
    assert np.median(np.linalg.norm([pelvis(half, up) for half in halves] - hips, axis=1)) < 0.2


def test_nobody_is_invented():
    cameras = ring(3)
    assert find_people(cameras, [[], [], []]) == []
    assert find_people(cameras, [np.zeros((1, 17, 3)), np.ones((2, 17, 3)), np.ones((1, 17, 3))]) == []
    assert find_people(cameras, [*detect(cameras[:1], person(0)), [], []]) == []
    with pytest.raises(InputError, match="each of the 3 cameras"):
        find_people(cameras, [[], []])


def rolled(cameras, degrees):
    turns = Rotation.from_euler("z", np.reshape(degrees, (-1, 1)), degrees=True).as_matrix()
    return [
        dataclasses.replace(camera, rotation=turn @ camera.rotation, translation=turn @ camera.translation)
        for camera, turn in zip(cameras, turns, strict=True)
    ]


@pytest.mark.parametrize(
    ("rolls", "lying"),
    [
        ([0, 0], False),
        ([0, 0, 0, 0], True),
        ([90, 90, 90, 90], False),
        ([90, -90, 0, 180], True),
        ([180, 180, 180, 180], False),
        ([15, -5, 20, -10], False),
    ],
)
def test_up_is_found_in_a_tilted_world(rolls, lying):
    cameras, people = rolled(ring(len(rolls)), rolls), crowd(8)
    people = people[..., [1, 2, 0]] if lying else people
    up = estimate_up(cameras, people)
    assert np.degrees(np.arccos(up[1])) < 8
    tilted = estimate_up(moved(cameras, TILT, (9, 1e4, 0), 1000)[::-1], 1000 * people @ TILT.T)
    np.testing.assert_allclose(tilted, TILT @ up, atol=1e-9)


def test_up_needs_no_people():
    assert estimate_up(ring(4))[1] > 0.999
    np.testing.assert_allclose(estimate_up(ring(4), np.full((2, 17, 3), np.nan)), estimate_up(ring(4)))


def test_up_is_read_as_an_axis_or_as_numbers():
    assert [parse_up(text).tolist() for text in ("z", "-Y", "0, 3,4")] == [[0, 0, 1], [0, -1, 0], [0, 0.6, 0.8]]
    for text in ("w", "0,0,0", "1,2", "nan,0,1"):
        with pytest.raises(InputError, match="not a direction"):
            parse_up(text)
