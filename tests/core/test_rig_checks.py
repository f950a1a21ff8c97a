import dataclasses
import itertools
import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.rig_cases import CLIP_LENGTH, MISTAKES, Case, delayed, draw_case, extrinsics, footage, passed_round
from hmr_core import load_calibration
from hmr_core.capture.anatomy import MIRROR
from hmr_core.capture.checks import check_rig
from hmr_core.data.poses import PosePrior
from hmr_core.geometry.camera import Camera
from smpl_jax.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def clips(open_body):
    """People who pass through a random pose each second."""
    rng, prior = np.random.default_rng(0), PosePrior.load("held_out")
    keys = np.array([[prior.sample(rng) for _ in range(6)] for _ in range(4)])
    key, share = np.divmod(np.arange(CLIP_LENGTH), 10)
    poses = keys[:, key] + (keys[:, key + 1] - keys[:, key]) * share[:, None, None] / 10
    model = open_body.keypoint_model("coco")
    return list(np.asarray(model(global_orient=poses[:, :, 0], body_pose=poses[:, :, 1:]).vertices, float))


@pytest.fixture(scope="module")
def case(clips):
    return draw_case(np.random.default_rng(1), clips, 4, people=2)


def found(case, **options):
    return check_rig(case.cameras, detections=case.detections(), **options).findings


def summary(findings):
    return [(finding.kind, set(finding.cameras), finding.is_error) for finding in findings]


def ring(count=4, distance=4.0, focal=1400):
    bearings = 2 * np.pi * np.arange(count) / (count + 0.5)
    positions = distance * np.stack([np.sin(bearings), np.full(count, 0.5), np.cos(bearings)], 1)
    camera = Camera.from_focal(focal, (1920, 1080))
    return {f"cam{i}": camera.looking_at(np.array([0.3, 1, 0.1]), position=at) for i, at in enumerate(positions)}


def changed(cameras, change, names=None):
    return extrinsics(change)(Case(cameras, {}, 1), names or list(cameras)).cameras


@pytest.mark.parametrize(("count", "people"), [(2, 1), (3, 3), (4, 2), (12, 1)])
def test_a_sound_rig_raises_nothing(clips, count, people):
    sound = draw_case(np.random.default_rng(count), clips, count, people=people)
    diagnosis = check_rig(sound.cameras, detections=sound.detections())
    assert diagnosis.findings == diagnosis.unchecked == check_rig(sound.cameras).findings == ()
    assert diagnosis.reprojection.keys() == sound.cameras.keys()
    assert all(0.5 < error < 15 for error in diagnosis.reprojection.values())


@pytest.mark.parametrize("label", MISTAKES)
def test_a_mistake_is_named_with_its_cameras(case, label):
    seeder, affected, kind = MISTAKES[label]
    names = list(case.cameras)[::-1][:affected]
    findings = found(seeder(case, names))
    assert summary(findings) == [(kind, set(names), True)]
    assert kind == "unit" or all(name in findings[0].message for name in names)


def test_sides_exchanged_in_every_view_get_a_warning(case):
    exchanged = {
        frame: {name: people[:, MIRROR] for name, people in seen.items()} for frame, seen in case.detections().items()
    }
    assert summary(check_rig(case.cameras, detections=exchanged).findings) == [("sides", set(case.cameras), False)]


def test_two_mistakes_are_told_apart(clips):
    wrong = draw_case(np.random.default_rng(2), clips, 5)
    wrong = delayed(6)(MISTAKES["One inverted"][0](wrong, ["cam00"]), ["cam03"])
    assert summary(found(wrong)) == [("inverted", {"cam00"}, True), ("lag", {"cam03"}, True)]


@pytest.mark.parametrize("files", [7, -7])
def test_the_offset_advised_undoes_the_lag(case, files):
    late = delayed(files)(case, ["cam01"])
    advised = [
        int(re.search(r"--offset cam01=(-?\d+)", found(late, offsets={"cam01": n})[0].message)[1]) for n in (0, 3)
    ]
    assert abs(advised[0] - files * case.step) <= case.step and advised[1] == advised[0] + 3
    assert found(delayed(-advised[0] // case.step)(late, ["cam01"])) == ()


def test_people_who_stand_still_show_no_lag(clips):
    still = draw_case(np.random.default_rng(3), [np.repeat(clips[0][:1], CLIP_LENGTH, 0)], 3, drift=0.0)
    assert found(delayed(5)(still, ["cam01"])) == ()


@pytest.mark.parametrize(
    ("read_in", "factor", "advice"),
    [("m", 1000, "--unit mm"), ("m", 100, "--unit cm"), ("mm", 0.001, "--unit m."), ("m", 1e5, "no --unit fits")],
)
def test_the_unit_is_named_with_or_without_detections(case, read_in, factor, advice):
    cameras = changed(case.cameras, lambda r, t: (r, factor * t))
    for detections in (None, case.detections()):
        (finding,) = check_rig(cameras, detections=detections, unit=read_in).errors
        assert finding.kind == "unit" and advice in finding.message


def test_a_child_and_a_stadium_are_no_mistakes(case):
    assert found(dataclasses.replace(case, cameras=changed(case.cameras, lambda r, t: (r, 0.65 * t)))) == ()
    assert check_rig(ring(distance=120, focal=4000)).findings == ()


def test_an_untrusted_detector_that_agrees_with_nothing_only_warns(case):
    rng = np.random.default_rng(0)
    junk = footage(lambda seen: [rng.normal([400, 400, 1], [90, 90, 0], (1, 17, 3)) for _ in seen])(case, case.cameras)
    assert summary(found(junk)) == [("disagreement", set(case.cameras), True)]
    with pytest.warns(UserWarning, match="detector"):
        check_rig(junk.cameras, detections=junk.detections(), trusted=False).require_sound()


def test_odd_keypoints_are_named_by_camera(case):
    normalised = footage(lambda seen: [people / [1920, 1920, 1] for people in seen])(case, ["cam02"])
    assert summary(found(normalised)) == [("keypoints", {"cam02"}, True)]
    empty = footage(lambda seen: [people[:0] for people in seen])(case, ["cam02"])
    assert summary(found(empty)) == [("no_people", {"cam02"}, False)]
    assert check_rig(case.cameras, detections={}).unchecked
    with pytest.raises(InputError, match="cam02"):
        found(footage(lambda seen: [people[..., :2] for people in seen])(case, ["cam02"]))


def test_a_long_take_is_sampled(case):
    class Counting(dict):
        reads = 0

        def get(self, *arguments):
            Counting.reads += 1
            return super().get(*arguments)

    frames = [Counting(seen) for seen in case.detections().values()]
    assert check_rig(case.cameras, detections={frame: frames[frame % 60] for frame in range(20_000)}).findings == ()
    assert 0 < Counting.reads <= 2400


@pytest.mark.parametrize(
    ("size", "cause"), [((960, 540), "resized"), ((1080, 1920), "quarter turn"), ((1920, 1088), "cropped or padded")]
)
def test_another_image_size_is_explained(size, cause):
    with pytest.raises(InputError, match=f"^cam2: .*{size[0]}x{size[1]}.*1920x1080.*{cause}"):
        check_rig(ring(), sizes={"cam1": (1920, 1080), "cam2": size}).require_sound()


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda r, t: (r * [[1], [-1], [1]], t), "rotation"),
        (lambda r, t: (1.1 * r, t), "rotation"),
        (lambda r, t: (r, 1000 * t), "camera_unit"),
        (lambda r, t: (r * [[1], [-1], [-1]], t * [1, -1, -1]), "graphics_axes"),
    ],
)
def test_one_camera_is_blamed_without_detections(change, kind):
    assert summary(check_rig(changed(ring(), change, ["cam1"])).findings) == [(kind, {"cam1"}, True)]


def test_intrinsics_of_another_size_are_noticed():
    cameras = ring()
    for factor, is_error in ((0.5, False), (0.01, True)):
        wrong = dataclasses.replace(cameras["cam0"], intrinsics=cameras["cam0"].intrinsics * [[factor], [factor], [1]])
        assert summary(check_rig(cameras | {"cam0": wrong}).findings) == [("intrinsics", {"cam0"}, is_error)]


def test_unusual_layouts_are_not_errors():
    camera, rng = Camera.from_focal(1400, (1920, 1080)), np.random.default_rng(0)
    for count, fanning, side in itertools.product((2, 4, 8), (0.0, 0.8), (1, -1)):
        cameras = {
            f"cam{i}": camera.looking_at(np.array([i * (1 + fanning), 1, 0]), position=np.array([i, 2, 4.0 * side**i]))
            for i in range(count)
        }
        turn = Rotation.random(rng=rng).as_matrix()
        assert not check_rig(changed(cameras, lambda r, t, turn=turn: (np.round(r @ turn, 3), t))).errors


def test_too_few_views_of_the_subject():
    camera, target = Camera.from_focal(1400, (1920, 1080)), np.array([0, 1.0, 0])
    stereo = {name: camera.looking_at(target, position=np.array([x, 1, 4])) for name, x in (("a", 0), ("b", 0.2))}
    assert summary(check_rig(stereo).findings) == [("parallel", {"a", "b"}, False)]
    assert summary(check_rig({"a": camera, "b": camera}).findings) == [("same_place", {"a", "b"}, True)]
    assert summary(check_rig({"a": camera}).findings) == [("too_few", {"a"}, True)]


@pytest.fixture(scope="module")
def real(shared_data):
    """Checks the real take, after a seeder has changed it."""
    folder = shared_data / "real" / "multiview"
    cameras, labels = load_calibration(folder / "cameras.json"), np.load(folder / "model_labelled.npz")
    take = Case(
        cameras, dict(zip(cameras, map(list, labels["keypoints2d"].swapaxes(0, 1)[:, :, None]), strict=True)), 2
    )

    def check(names, seeder=lambda case, _: case, wrong=()):
        case = seeder(take, wrong)
        detections = {2 * row: {name: case.filmed[name][row] for name in names} for row in range(32)}
        return check_rig({name: case.cameras[name] for name in names}, detections=detections).findings

    return check


REAL = ("cam01", "cam02", "cam03", "cam04")
REAL_SUBSETS = [names for count in (2, 3, 4) for names in itertools.combinations(REAL, count)]


@pytest.mark.parametrize("names", REAL_SUBSETS, ids="+".join)
def test_the_real_take_is_sound_and_shows_a_lag_of_ten_frames(real, names):
    assert real(names) == ()
    for name, files in ((names[0], 5), (names[-1], -5)):
        (finding,) = real(names, delayed(files), [name])
        assert summary([finding]) == [("lag", set(names if len(names) == 2 else [name]), True)]
        camera, offset = re.search(r"--offset (\w+)=(-?\d+)", finding.message).groups()
        assert abs(int(offset) * (1 if camera == name else -1) - 2 * files) <= 4


@pytest.mark.parametrize("names", [REAL, REAL[:3], REAL[2:]], ids="+".join)
def test_mistakes_in_the_real_take_are_named(real, names):
    blamed = set(names if len(names) == 2 else names[-1:])
    for label in ("One inverted", "One transposed"):
        assert summary(real(names, MISTAKES[label][0], names[-1:])) == [(MISTAKES[label][2], blamed, True)]
    assert summary(real(names, passed_round, names[:2])) == [("swapped", set(names[:2]), True)]
