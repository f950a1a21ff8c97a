"""Each benchmark on its dataset's own layout, against the protocol worked out here in plain loops."""

import collections
import itertools
import pickle

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.transform import Rotation

from hmr_core.data.datasets import Locations
from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.catalogue import open_benchmark
from hmr_core.evaluation.published import Request
from smpl_jax import MissingFileError
from smpl_jax.skeletons import H36M, SUPERSET
from tests.datasets.layouts.mpi import UNIVERSAL_SCALE
from tests.datasets.layouts.pw3d import write_3dpw
from tests.evaluation.oracle import Oracle, flawed, guess, scored, turn_of

J14 = [6, 5, 4, 1, 2, 3, 16, 15, 14, 11, 12, 13, 8, 10]
TO_MUPOTS = [10, 8, 14, 15, 16, 11, 12, 13, 4, 5, 6, 1, 2, 3, 0, 7, 9]
EVERY_FRAME = {"panoptic": {"stride": 1}}
BENCHMARKS = [("h36m", False), ("panoptic", False), ("mupots", False), ("3dpw", False), ("h36m", True), ("3dhp", True)]


def true_joints(person, view=None):
    joints = person.keypoints3d.points[H36M.slots_in(SUPERSET)]
    return view.camera.from_world(joints) if view else joints


def gaps(found, true, joints=J14):
    return 1000 * np.linalg.norm((found - found[0]) - (true - true[0]), axis=1)[joints]


def aligned_gap(found, true):
    found, true = found[J14] - found[J14].mean(0), true[J14] - true[J14].mean(0)
    rotation, overlap = orthogonal_procrustes(found, true)
    assert np.linalg.det(rotation) > 0
    return 1000 * np.linalg.norm(found @ rotation * overlap / np.square(found).sum() - true, axis=1).mean()


def nearest(guesses, true, joints):
    return min(guesses, key=lambda own: np.square(gaps(own.joints, true, joints)).sum())


def proper(guesses, number):
    return next((own for own in guesses if own.of == number), None)


def run_flawed(store, name, rule=flawed, **choices):
    oracle = Oracle(store.body, store.scenes(name), rule)
    benchmark = store.open(name, options=EVERY_FRAME.get(name), **choices)
    images = [(scene, view, oracle.guesses(view.source)) for scene in store.scenes(name) for view in scene.views]
    return scored(benchmark, oracle), images


def assert_scores(metrics, expected):
    expected = {name: np.mean(values) for name, values in expected.items()}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def by_sequence(values):
    return [np.mean(own) for own in values.values()]


@pytest.mark.parametrize(("name", "rig"), BENCHMARKS)
def test_an_oracle_scores_no_error(store, name, rig):
    benchmark = store.open(name, options=EVERY_FRAME.get(name), rig=rig)
    metrics = scored(benchmark, Oracle(store.body, store.scenes(name), rig=rig))
    for metric, value in metrics.items():
        kind = metric.removeprefix("strict_")
        if kind == "mean_pose_mpjpe":
            assert 100 < value < 800
        elif kind == "points_before_fit":
            assert value == pytest.approx(10, abs=0.02)  # the oracle's points are a centimetre off
        elif kind == "auc":
            assert value == pytest.approx(30 / 31 if rig else 198.5 / 199)  # nothing is under a threshold of zero
        elif kind.startswith(("pck", "recall", "precision", "depth")):
            assert value == pytest.approx(1), metric
        else:
            assert value < 0.02, metric


@pytest.mark.parametrize("name", ["h36m", "panoptic", "mupots", "3dpw"])
def test_order_and_batch_size_change_no_score_or_interval(store, name):
    oracle, results = Oracle(store.body, store.scenes(name), flawed), []
    for size in (256, 3):
        benchmark = store.open(name, options=EVERY_FRAME.get(name))
        benchmark.batch_size = size
        metrics = scored(benchmark, oracle, np.random.default_rng(size).permutation(len(benchmark.scenes)))
        results.append((metrics, benchmark.errors().intervals(benchmark.scores())["mpjpe"]))
    assert results[0][0] == pytest.approx(results[1][0], rel=1e-6)
    assert results[0][1] == pytest.approx(results[1][1], rel=1e-6)


def test_human36m_from_one_view(store):
    metrics, images = run_flawed(store, "h36m")
    expected, detections = collections.defaultdict(list), 0
    for scene, view, guesses in images:
        true, frontal, right = true_joints(scene.people[0], view), "60457274" in view.source, proper(guesses, 0)
        if guesses:
            expected["mpjpe"].append(min(gaps(own.joints, true).mean() for own in guesses))
            expected["pa_mpjpe"] += [min(aligned_gap(own.joints, true) for own in guesses)] * frontal
        if (scene.key.subject, scene.key.sequence) == ("S9", "Greeting-2"):
            continue
        detections += len(guesses)
        expected["recall"].append(bool(right))
        expected["strict_pck_all"].append((gaps(right.joints, true) < 150).mean() if right else 0)
        if right:
            expected["strict_mpjpe"].append(gaps(right.joints, true).mean())
            expected["strict_pa_mpjpe"] += [aligned_gap(right.joints, true)] * frontal
            expected["strict_mpjpe_absolute"].append(1000 * np.linalg.norm(right.joints - true, axis=1)[J14].mean())
    assert_scores(metrics, expected | {"precision": sum(expected["recall"]) / detections})
    assert metrics["mpjpe"] < metrics["strict_mpjpe"] and 0 < metrics["recall"] < 1


def test_panoptic_counts_absent_joints_as_exact_and_each_sequence_alike(store):
    metrics, images = run_flawed(store, "panoptic")
    labelled = [joint for joint in range(17) if H36M.joints[joint] not in ("spine", "jaw", "head")]
    paper, strict, found = collections.defaultdict(list), collections.defaultdict(list), []
    for scene, view, guesses in images:
        for number, person in enumerate(scene.people):
            true, right = true_joints(person, view), proper(guesses, number)
            paper[scene.key.sequence].append(gaps(nearest(guesses, true, labelled).joints, true, labelled).sum() / 17)
            strict[scene.key.sequence] += [gaps(right.joints, true, labelled).mean()] if right else []
            found.append(bool(right))
    precision = sum(found) / sum(len(guesses) for *_, guesses in images)
    expected = {"mpjpe": by_sequence(paper), "strict_mpjpe": by_sequence(strict)}
    assert_scores(metrics, expected | {"recall": found, "precision": precision})


def test_mupots_rescales_bones_and_orders_depths(store):
    def with_the_first_pushed_back(body, scene, view):
        found = flawed(body, scene, view)
        for own in found:
            if own.of == 0:  # from 0.7 m before the second person to about as far behind, along the line of sight
                step = own.joints[0] * (1.3 / own.joints[0, 2]) * (scene.key.frame > 0)
                own.fields["transl"], own.joints = own.fields["transl"] + step, own.joints + step
        return found

    metrics, images = run_flawed(store, "mupots", with_the_first_pushed_back)
    parents = [1, 15, 1, 2, 3, 1, 5, 6, 14, 8, 9, 14, 11, 12, 14, 14, 1]
    values = collections.defaultdict(lambda: collections.defaultdict(list))
    for scene, view, guesses in images:
        name, free, depths = scene.key.sequence, sorted(guesses, key=lambda own: -own.fields["score"]), []
        for number, person in enumerate(scene.people[: 2 if (name, scene.key.frame) == ("TS6", 1) else 3]):
            true, right = true_joints(person, view), proper(guesses, number)
            values["strict_pck_all"][name].append((gaps(right.joints, true) < 150).mean() if right else 0)
            pixels = view.camera.project(true)
            close = [(abs(view.camera.project(own.joints) - pixels)[TO_MUPOTS[1:14]] < 40).all(1).sum() for own in free]
            if not any(close):
                values["pck_all"][name].append(0)
                continue
            found = free.pop(np.argmax(close)).joints
            depths.append((true[0, 2], found[0, 2]))
            goal, bones, mapped = UNIVERSAL_SCALE * (true - true[0])[TO_MUPOTS], found[TO_MUPOTS], np.zeros((17, 3))
            for joint in (15, 1, 0, 16, *range(2, 14)):
                bone, length = bones[joint] - bones[parents[joint]], np.linalg.norm(goal[joint] - goal[parents[joint]])
                mapped[joint] = mapped[parents[joint]] + bone * length / np.linalg.norm(bone)
            errors = 1000 * np.linalg.norm(mapped - goal, axis=1)[:14]
            values["mpjpe"][name].append(errors.mean())
            for metric in ("pck_all", "pck_matched"):
                values[metric][name].append((errors < 150).mean())
        for (a, x), (b, y) in itertools.combinations(depths, 2):
            values["depth_order"][name].append((a - b) * (x - y) > 0 or max(abs(a - b), abs(x - y)) < 0.3)
    assert_scores(metrics, {metric: by_sequence(own) for metric, own in values.items()})
    assert 0 < metrics["depth_order"] < 1 and metrics["pck_all"] < metrics["pck_matched"]


def test_3dpw_scores_against_each_actors_gender(store, tall_man):
    tall, male = tall_man
    tall.written = store.written
    metrics, images = run_flawed(tall, "3dpw")
    expected, detections = collections.defaultdict(list), 0
    for scene, view, guesses in images:
        in_frame = collections.defaultdict(list)
        detections += len(guesses) - (turn_of(view) == 2)  # the one far from everyone may be a bystander
        for number, person in enumerate(scene.people):
            true = guess(male if person.body.gender == "male" else store.body, person, view.camera, None)
            expected["recall"].append(bool(proper(guesses, number)))
            for rule, own in (
                ("", guesses and nearest(guesses, true.joints, J14)),
                ("strict_", proper(guesses, number)),
            ):
                if own:
                    errors, shift = gaps(own.joints, true.joints), own.joints[0] - true.joints[0]
                    expected[f"{rule}mpjpe"].append(errors.mean())
                    in_frame[f"{rule}pa_mpjpe"].append(aligned_gap(own.joints, true.joints))
                    in_frame[f"{rule}pve"].append(1000 * np.linalg.norm(own.vertices - true.vertices - shift, axis=1))
                    in_frame[f"{rule}pck_matched"].append((errors < 50).mean())
                    in_frame[f"{rule}auc"].append(np.trapezoid([(errors < mm).mean() for mm in range(200)]) / 199)
        for metric, values in in_frame.items():
            expected[metric].append(np.mean(values))
    assert_scores(metrics, expected | {"precision": sum(expected["recall"]) / detections})
    assert len(expected) == 11 and metrics["recall"] < 1


@pytest.mark.parametrize("name", ["h36m", "3dhp"])
def test_a_rig_is_scored_in_the_world(store, name):
    shifts = iter([(0.03, 0, 0), (0, 0.7, 0), None, (0, 0, 0.1)])

    def rule(body, scene, view):
        shift = next(shifts)
        return [guess(body, scene.people[0], None, 0, np.random.default_rng(0), 0.05, shift)] if shift else []

    choices = {"split": "all", "options": {"subjects": ["S7", "S8"]}} if name == "3dhp" else {}
    benchmark, oracle = store.open(name, rig=True, **choices), Oracle(store.body, store.scenes(name), rule, rig=True)
    metrics, expected = scored(benchmark, oracle), collections.defaultdict(list)
    for scene in benchmark.scenes:
        assert len(scene.hints) == 1
        (person,) = store.written(name).scenes[scene.key].people
        expected["recall"].append(False)
        for own in oracle.guesses(scene.views[0].source):
            errors = 1000 * np.linalg.norm(own.joints - true_joints(person), axis=1)
            values = {
                "mpjpe": errors.mean(),
                "mpjpe_relative": gaps(own.joints, true_joints(person), slice(None)).mean(),
            }
            if name == "3dhp":
                values |= {"pck_matched": (errors < 150).mean(), "auc": (errors[:, None] < np.arange(0, 151, 5)).mean()}
            else:
                turns = Rotation.from_matrix(own.rotations.mT @ person.body.rotations).magnitude()
                values |= {"angle": np.degrees(turns).mean()}
                values |= {"pve": 1000 * np.linalg.norm(own.vertices - person.vertices, axis=1).mean()}
            expected["recall"][-1] = near = errors.mean() < 500
            for metric, value in values.items():
                expected[metric].append(value)
                expected[f"strict_{metric}"] += [value] * bool(near)
    assert_scores(metrics, expected)
    assert metrics["strict_mpjpe"] < 150 < metrics["mpjpe"]


def test_the_open_body_is_scored_on_joints_with_the_reason_for_no_pve(store, open_body, tmp_path):
    written = write_3dpw(tmp_path / "3dpw", open_body, frames=1)
    benchmark = open_benchmark("3dpw", Request(locations=Locations(tmp_path)), Contents(open_body))
    metrics = scored(benchmark, Oracle(open_body, written.scenes.values()))
    assert metrics["mpjpe"] < 0.02 and metrics["recall"] == 1 and metrics["pve"] is None
    assert "not SMPL's" in benchmark.why_not("pve") and "kinematic" in benchmark.flags[0]
    assert not benchmark.quotes().comparable("mpjpe")

    rig = store.open("h36m", body=open_body, rig=True)
    metrics = scored(rig, Oracle(open_body, store.scenes("h36m"), rig=True))
    assert metrics["pve"] is None and metrics["angle"] < 0.02 and metrics["mpjpe_relative"] < 50


def test_crmhs_pickles_are_scored_by_sequence(store, tmp_path):
    records, scenes = collections.defaultdict(list), store.scenes("panoptic")
    for scene in scenes:
        view, seen = scene.views[0], [person.sightings[0] for person in scene.people]
        points = np.array([view.camera.from_world(person.keypoints3d.points) for person in scene.people])
        pixels = np.array([one.keypoints.points for one in seen])
        labels = {
            name: np.insert(own, own.shape[-1], 1, -1) for name, own in {"kpts3d": points, "kpts2d": pixels}.items()
        }
        image = {"filename": view.source, "width": view.size[0], "height": view.size[1]}
        records[scene.key.sequence].append(image | labels | {"bboxes": np.array([one.box for one in seen])})
    for sequence, own in records.items():
        (tmp_path / f"{sequence}.pkl").write_bytes(pickle.dumps(own))
    benchmark = store.open("panoptic", options={"prepared": str(tmp_path / "{sequence}.pkl")})
    assert scored(benchmark, Oracle(store.body, scenes))["mpjpe"] < 0.02
    assert [key.sequence for key in benchmark.errors().groups] == list(records)
    assert benchmark.quotes().comparable("mpjpe")


def test_everything_missing_is_listed_together(store, tmp_path):
    request = Request(locations=Locations(tmp_path))
    with pytest.raises(MissingFileError, match=r"(?s)sequenceFiles.*SMPL_FEMALE.*SMPL_MALE"):
        open_benchmark("3dpw", request, Contents(store.body))
    written = write_3dpw(tmp_path / "3dpw", store.body, frames=2)
    (written.root / "imageFiles/outdoors_fencing_01/image_00001.jpg").unlink()
    with pytest.raises(MissingFileError, match=r"(?s)image_00001.*SMPL_FEMALE.*SMPL_MALE"):
        open_benchmark("3dpw", request, Contents(store.body))
