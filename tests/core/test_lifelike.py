import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hmr_core.data.poses import PosePrior
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.synthetic.lifelike import postures
from hmr_core.data.synthetic.lifelike.film import develop
from hmr_core.data.synthetic.lifelike.kernels import THING
from hmr_core.data.synthetic.lifelike.scenery import Scenery, background_photos
from hmr_core.data.synthetic.lifelike.shading import Lighting, Picture
from hmr_core.data.synthetic.lifelike.tailoring import Tailor
from hmr_core.geometry.camera import Camera
from hmr_core.io.images import write_image
from hmr_core.render.rasteriser import rasterise
from smpl_jax import InputError
from smpl_jax.skeletons import SUPERSET

CAMERA = Camera.from_focal(200, (120, 120)).looking_at(np.zeros(3), position=np.array([0, 0, 4.0]))


@pytest.fixture(scope="module")
def scenes(open_body):
    return SyntheticScenes(open_body, "lifelike", count=24, size=(96, 72))


@pytest.fixture(scope="module")
def drawn(scenes):
    return list(scenes)


def test_a_scene_depends_on_its_index_alone(scenes, drawn):
    for index in (9, 2):
        np.testing.assert_array_equal(scenes[index].views[0].load(), drawn[index].views[0].load())


def test_labels_are_the_bodys_in_every_view(open_body, drawn):
    rigs = list(SyntheticScenes(open_body, "lifelike", count=2, size=(96, 72), views=3))
    assert all(scene.sighted(view) for scene in rigs for view in range(3))
    for scene in (*drawn[:6], *rigs):
        for person in scene.people:
            output = open_body.pose(person.body.rotations, person.body.betas, person.body.transl)
            np.testing.assert_allclose(person.vertices, output.vertices, atol=1e-4)
            assert person.vertices[:, 1].min() == pytest.approx(0, abs=1e-5)
        for number, view in enumerate(scene.views):
            for person, sighting in scene.sighted(number):
                expected = view.camera.project(person.keypoints3d.points)
                np.testing.assert_allclose(sighting.keypoints.points, expected, atol=1e-3)
                alone = rasterise(person.vertices[None], open_body.faces, view.camera)
                assert sighting.area == pytest.approx(alone.silhouette_area[0], abs=1)


def test_scenes_vary_in_count_and_scale_and_often_hide_feet(drawn):
    sightings = [sighting for scene in drawn for _, sighting in scene.sighted(0)]
    heights = [sighting.box[3] - sighting.box[1] for sighting in sightings]
    ankles = [SUPERSET.index("left_ankle"), SUPERSET.index("right_ankle")]
    assert len({len(scene.people) for scene in drawn}) >= 5
    assert max(heights) > 4 * min(heights)
    assert 0.15 < np.mean([not sighting.visible[ankles].any() for sighting in sightings]) < 0.7


def test_clothes_follow_the_body_and_only_nearer_things_hide_it(either_body):
    rng, vertices = np.random.default_rng(0), np.asarray(either_body().vertices)
    vertices = vertices - vertices.mean(0) * (1, 0, 1) - (0, (vertices[:, 1].max() + vertices[:, 1].min()) / 2, 0)
    tailor, bare = Tailor(either_body), rasterise(vertices[None], either_body.faces, CAMERA)
    for _ in range(4):
        picture = Picture(np.zeros((120, 120, 3), np.uint8), CAMERA, Lighting.random(rng))
        picture.draw(rng, tailor.dress(rng, vertices, np.zeros(either_body.num_betas)), 0)
        assert (picture.owner[bare.triangle >= 0] == 0).mean() > 0.9
        assert (picture.owner == 0).sum() < 1.7 * bare.silhouette_area[0]
        assert picture.cover(bare).visible_area[0] == bare.silhouette_area[0]

    magenta = np.full((8, 8, 4), (255, 0, 255, 255), np.uint8)
    picture.paste(magenta, np.array([0, 0.4, -1]), 1.0)
    assert picture.cover(bare).visible_area[0] > 0.97 * bare.silhouette_area[0]
    picture.paste(magenta, np.array([0, -0.5, 1]), 0.8)
    hidden = (picture.image == (255, 0, 255)).all(-1)
    assert (picture.owner[hidden] == THING).all()
    left = picture.cover(bare)
    assert left.visible_area[0] == ((bare.triangle >= 0) & (picture.owner != THING)).sum() == (left.triangle >= 0).sum()
    assert left.visible_area[0] < 0.8 * bare.silhouette_area[0]


def test_the_film_moves_nothing():
    image = np.full((33, 33, 3), 60, np.uint8)
    image[13:20, 13:20] = 200
    for seed in range(30):
        grey = develop(np.random.default_rng(seed), image).mean(-1)
        np.testing.assert_allclose(np.argwhere(grey > (grey.min() + grey.max()) / 2).mean(0), 16, atol=0.35)


def test_held_out_poses_are_the_held_out_subjects_alone():
    held_out, prior = postures.Postures("held_out"), PosePrior.load("held_out")
    for seed in range(20):
        np.testing.assert_array_equal(*(each.sample(np.random.default_rng(seed)) for each in (held_out, prior)))


def test_training_poses_often_sit_and_do_not_bend_knees_backwards():
    rng, source = np.random.default_rng(0), postures.Postures("train")
    poses = np.array([source.sample(rng) for _ in range(300)])
    thighs = (Rotation.from_rotvec(poses[:, 0]) * Rotation.from_rotvec(poses[:, 1])).apply((0, -1, 0))
    assert 0.1 < (thighs[:, 2] > 0.8).mean() < 0.4
    assert np.quantile(poses[:, 4:6, 0], 0.01) > -0.25


def test_no_pose_was_lifted_from_a_validation_photo():
    with np.load(postures.LIFTED) as file:
        assert len(file["image_ids"]) == len(file["poses"]) > 50
        assert not any(map(postures.is_validation_photo, file["image_ids"]))


def test_scenery_reads_its_own_folders_and_holds_photos_out(tmp_path):
    with pytest.raises(InputError, match="no background photos"):
        Scenery(tmp_path, "train")
    write_image(tmp_path / "people" / "0.png", np.zeros((8, 8, 3), np.uint8))
    for number in range(10):
        write_image(tmp_path / "backgrounds" / f"{number}.png", np.zeros((8, 8, 3), np.uint8))
    train, held_out = ([path.stem for path in background_photos(tmp_path, split)] for split in ("train", "held_out"))
    assert (train, held_out) == (list("01235678"), ["4", "9"])


def test_a_panorama_is_seen_through_the_camera(tmp_path):
    panorama = np.zeros((64, 128, 3), np.uint8)
    panorama[:32] = (255, 0, 255)
    write_image(tmp_path / "panoramas" / "sky.png", panorama)
    camera = CAMERA.looking_at(np.array([0, 0.7, -4]), position=np.array([0, 1.5, 0]))
    scenery, horizon = Scenery(tmp_path, "train"), camera.project(np.array([[0, 1.5, -9.0]]))[0, 1]
    columns = (scenery.background(np.random.default_rng(seed), camera, 5.0)[:, 60] for seed in range(12))
    skies = [(column[:, 0] > 127) & (column[:, 1] == 0) for column in columns]
    heights = [sky.sum() for sky in skies if sky.any()]
    assert heights
    np.testing.assert_allclose(heights, horizon, atol=2)
