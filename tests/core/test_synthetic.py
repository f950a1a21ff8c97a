import itertools

import numpy as np
import pytest

from hmr_core.data.augment import AugmentConfig, jitter
from hmr_core.data.coco import CocoScenes
from hmr_core.data.labels import warp_intrinsics, warp_labels
from hmr_core.data.sources import DataConfig, Mixture
from hmr_core.data.synthetic import VERSION, SyntheticScenes
from hmr_core.data.synthetic.export import write_scenes
from hmr_core.data.synthetic.outfits import Wardrobe
from hmr_core.evaluation.synthetic import SyntheticBenchmark
from hmr_core.geometry.affine import Affine
from hmr_core.geometry.camera import project
from hmr_core.io.images import write_image
from smpl_jax import InputError
from smpl_jax.skeletons import COCO, SUPERSET


def test_a_scene_depends_on_its_seed_and_index_alone(open_body):
    first, second = (SyntheticScenes(open_body, size=(96, 64)) for _ in range(2))
    forwards = [first[index].views[0].load() for index in (3, 4, 50)]
    backwards = [second[index].views[0].load() for index in (50, 4, 3)]
    np.testing.assert_array_equal(forwards, backwards[::-1])
    assert (SyntheticScenes(open_body, size=(96, 64), seed=1)[3].views[0].load() != forwards[0]).mean() > 0.5


@pytest.mark.parametrize(
    ("level", "box", "brightness"),
    [("easy", (-0.5, 48.5, 103.4, 234.0), 92.3), ("full", (432.7, 222.6, 484.3, 318.6), 112.7)],
)
def test_the_benchmarks_scenes_change_only_with_its_version(open_body, level, box, brightness):
    scene = SyntheticScenes(open_body, level, poses="held_out")[11]
    assert VERSION == 1
    np.testing.assert_allclose(scene.sighted(0)[0][1].box, box, atol=0.1)
    assert scene.views[0].load().mean() == pytest.approx(brightness, abs=0.5)


def test_labels_are_exact_in_every_view(either_body):
    for scene in SyntheticScenes(either_body, count=3, size=(96, 64), views=3):
        for person in scene.people:
            output = either_body.pose(person.body.rotations, person.body.betas, person.body.transl)
            np.testing.assert_allclose(person.vertices, output.vertices, atol=1e-5)
            np.testing.assert_allclose(person.keypoints3d.points, either_body.keypoints(output, "superset"), atol=1e-5)
            for view, sighting in zip(scene.views, person.sightings, strict=True):
                assert (view.camera.from_world(person.vertices)[:, 2] > 0.3).all()
                if sighting:
                    expected = view.camera.project(person.keypoints3d.points)
                    np.testing.assert_allclose(sighting.keypoints.points, expected, atol=1e-3)


@pytest.mark.parametrize(("level", "counts"), [("easy", {1, 2, 3}), ("full", {1, 2, 3, 4, 5})])
def test_people_stand_on_the_floor_apart_and_face_every_way(either_body, level, counts):
    scenes = list(SyntheticScenes(either_body, level, count=48, size=(64, 64)))
    assert {len(scene.people) for scene in scenes} == counts
    for scene in scenes:
        bounds = [(person.vertices.min(0), person.vertices.max(0)) for person in scene.people]
        np.testing.assert_allclose([lowest[1] for lowest, _ in bounds], 0, atol=1e-5)
        for (low_a, high_a), (low_b, high_b) in itertools.combinations(bounds, 2):
            assert ((high_a < low_b) | (high_b < low_a)).any()
    facing = np.array([person.body.rotations[0, ::2, 2] for scene in scenes for person in scene.people])
    assert np.histogram(np.arctan2(*facing.T), 4, (-np.pi, np.pi))[0].min() > len(facing) / 8


def test_a_nose_is_visible_from_the_front_and_not_from_behind(open_body):
    nose, ears = SUPERSET.index("nose"), [SUPERSET.index("left_ear"), SUPERSET.index("right_ear")]
    front, back = [], []
    for scene in SyntheticScenes(open_body, "easy", count=40, views=2):
        for index, view in enumerate(scene.views):
            for person, sighting in scene.sighted(index):
                points = view.camera.from_world(person.keypoints3d.points)
                gaze = points[nose] - points[ears].mean(0)
                cosine = gaze @ points[nose] / np.linalg.norm(gaze) / np.linalg.norm(points[nose])
                if abs(cosine) > 0.75:
                    (back if cosine > 0 else front).append(sighting.visible[nose])
    assert len(back) > 10
    assert not any(back)
    assert np.mean(front) > 0.7


def test_only_the_fixed_outfit_tells_left_from_right(either_body):
    wardrobe, rest = Wardrobe(either_body), either_body()
    joints, vertices = np.asarray(rest.joints), np.asarray(rest.vertices)
    shins = [np.linalg.norm(vertices - joints[[knee, knee + 3]].mean(0), axis=1).argmin() for knee in (4, 5)]
    assert (wardrobe.fixed[shins[0]] != wardrobe.fixed[shins[1]]).any()
    np.testing.assert_array_equal(*wardrobe.random(np.random.default_rng(0))[shins])


def test_training_never_samples_the_benchmarks_subjects(open_body):
    (trained,) = Mixture(DataConfig(), open_body).seen.values()
    tested = SyntheticBenchmark(open_body, "full", 1).protocol()["pose_subjects"]
    assert trained
    assert tested
    assert not set(trained) & set(tested)


def test_backgrounds_come_from_the_named_folder(open_body, tmp_path):
    with pytest.raises(InputError, match="no background photos"):
        SyntheticScenes(open_body, backgrounds=tmp_path)
    write_image(tmp_path / "green.PNG", np.full((30, 50, 3), (1, 200, 3), np.uint8))
    image = SyntheticScenes(open_body, size=(96, 64), backgrounds=tmp_path)[0].views[0].load()
    assert 0.4 < (image == (1, 200, 3)).all(-1).mean() < 1


def test_written_scenes_read_back_as_coco(open_body, tmp_path):
    scenes = SyntheticScenes(open_body, count=3, size=(96, 64))
    write_scenes(scenes, tmp_path)
    for made, read in zip(scenes, CocoScenes(tmp_path / "annotations.json"), strict=True):
        np.testing.assert_array_equal(read.views[0].load(), made.views[0].load())
        for (_, true), (_, stored) in zip(made.sighted(0), read.sighted(0), strict=True):
            np.testing.assert_allclose(stored.keypoints.points, true.keypoints.as_skeleton(COCO).points)
            np.testing.assert_allclose(stored.box, true.box)


@pytest.mark.parametrize("flip", [0.0, 1.0])
def test_augmented_labels_still_agree_with_each_other(open_body, flip):
    scene = SyntheticScenes(open_body, "easy")[1]
    change = jitter(np.random.default_rng(0), AugmentConfig(flip, zoom=(0.6, 0.8), shift=0.1), (128, 128))
    affine = Affine.resize((256, 256), (128, 128)).then(change)
    labels = warp_labels(scene, 0, affine, (128, 128), open_body)
    assert len(labels.boxes) == len(scene.people)
    pixels = project(labels.keypoints3d, warp_intrinsics(scene.views[0].camera, affine))
    np.testing.assert_allclose(pixels, labels.keypoints2d, atol=1e-3)
    posed = np.asarray(open_body.keypoint_model("superset").pose(labels.rotations, labels.betas).vertices)
    np.testing.assert_allclose(posed - posed[:, :1], labels.keypoints3d - labels.keypoints3d[:, :1], atol=1e-4)
