import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bmp_jax import Bmp, network
from bmp_jax.canvas import cells_of, letterbox
from bmp_jax.config import BmpConfig, DecodeConfig, ModelConfig
from bmp_jax.decoding import decode, peaks, suppress
from bmp_jax.targets import assign
from hmr_core import Camera, draw_people
from hmr_core.data.labels import warp_labels
from hmr_core.data.synthetic import LEVELS, SyntheticScenes
from hmr_core.render.rasteriser import rasterise
from hmr_core.weights import Provenance, Weights
from smpl_jax import InputError
from smpl_jax.skeletons import COCO
from tests.bmp.oracle import true_vector


def true_maps(model, body, scene):
    view = scene.views[0]
    affine = letterbox(view.size, model.canvas)
    owners = assign(model, warp_labels(scene, 0, affine, model.canvas, body))
    vectors, intrinsics = np.zeros((len(owners), 159), np.float32), affine.matrix @ view.camera.intrinsics
    for cell in np.flatnonzero(owners >= 0):
        vectors[cell] = true_vector(model, body, scene, scene.sighted(0)[owners[cell]][0], intrinsics, cell)
    logits = np.where(owners >= 0, 3 - owners, -9).astype(np.float32)[:, None]
    levels = list(zip(cells_of(model).starts, model.network.grids, strict=True))
    return tuple(
        [flat[start : start + grid**2].reshape(1, grid, grid, -1) for start, grid in levels]
        for flat in (logits, vectors)
    )


@pytest.fixture
def oracle(monkeypatch):
    """Makes a predictor whose "weights" are a scene's true maps."""
    monkeypatch.setattr(network, "prepare", lambda config, maps, precision: maps)
    monkeypatch.setattr(network, "infer_where_likely", lambda config, maps, *_: maps)

    def make(body, scene, camera="cell", **decode):
        config = BmpConfig(model=ModelConfig(camera=camera), decode=DecodeConfig(**decode))
        return Bmp(config, Weights(true_maps(config.model, body, scene), Provenance({}, None, {}), None), lambda: body)

    return make


def scene_of_three(body):
    return next(scene for scene in SyntheticScenes(body, "easy", size=(1001, 707)) if len(scene.sighted(0)) == 3)


def test_someone_without_a_peak_comes_after_those_who_have_one(open_body):
    model, scene = ModelConfig(camera="cell"), scene_of_three(open_body)
    person, mesh = ([level[0] for level in maps] for maps in true_maps(model, open_body, scene))
    # The second person is ringed by higher cells, whose confidence is too low to pass.
    for logits, vectors in zip(person, mesh, strict=True):
        vectors[..., 157] = np.where(logits[..., 0] > 0, 9, -9)
        around = jax.lax.reduce_window(1.0 * (logits == 2), 0.0, jax.lax.max, (3, 3, 1), (1, 1, 1), "SAME")
        logits[(np.asarray(around) > 0) & (logits < 0)] = 2.5
        logits[np.asarray(peaks(logits[..., 0]))[..., None] & (logits == 2)] = 1.9  # or the ring's middle is one
    view = scene.views[0]
    arguments = open_body.keypoint_model("superset"), person, mesh
    intrinsics = letterbox(view.size, model.canvas).matrix @ view.camera.intrinsics
    found = jax.jit(decode, static_argnums=(0, 1, 6))(model, DecodeConfig(), *arguments, intrinsics, True)
    assert found.peak[: found.count].tolist() == [True, True, False] and not found.overflow
    np.testing.assert_allclose(found.score[:3], jax.nn.sigmoid(np.array([3.0, 1, 2])), atol=1e-3)


@pytest.mark.parametrize("camera", ["absolute", "cell"])
def test_true_maps_decode_to_the_true_people(oracle, either_body, camera):
    scene = scene_of_three(either_body)
    view = scene.views[0]
    people = oracle(either_body, scene, camera)(view.load(), view.camera)
    assert len(people) == 3
    for row, (person, sighting) in enumerate(scene.sighted(0)):
        np.testing.assert_allclose(people.vertices[row], view.camera.from_world(person.vertices), atol=1e-3)
        np.testing.assert_allclose(people.keypoints2d[row], sighting.keypoints.as_skeleton(COCO).points, atol=0.05)
        assert people.depth[row] == pytest.approx(view.camera.from_world(person.keypoints3d.points)[14, 2], rel=1e-4)
    rebuilt = either_body(
        betas=people.betas, global_orient=people.global_orient, body_pose=people.body_pose, transl=people.transl
    )
    np.testing.assert_allclose(rebuilt.vertices, people.vertices, atol=1e-5)

    true_mask = rasterise([person.vertices for person in scene.people], either_body.faces, view.camera).triangle >= 0
    drawn_mask = draw_people(np.zeros_like(view.load()), people, either_body.faces).any(-1)
    assert (true_mask != drawn_mask).sum() < 0.002 * true_mask.sum()


@pytest.mark.parametrize("camera", ["absolute", "cell"])
def test_people_land_at_their_distance_under_any_focal_length(oracle, open_body, monkeypatch, camera):
    for focal in (500, 900, 1700, 3000):
        monkeypatch.setitem(LEVELS, "easy", dataclasses.replace(LEVELS["easy"], focal_share=(focal / 1001,) * 2))
        scene = scene_of_three(open_body)
        view = scene.views[0]
        people = oracle(open_body, scene, camera)(view.load(), Camera.from_focal(focal, view.size))
        true = [view.camera.from_world(person.vertices).mean(0) for person, _ in scene.sighted(0)]
        np.testing.assert_allclose(np.linalg.norm(people.vertices.mean(1), axis=1), np.linalg.norm(true, axis=1), 1e-3)


def test_without_a_camera_people_keep_their_place_in_the_image(oracle, open_body):
    scene = scene_of_three(open_body)
    bmp, view = oracle(open_body, scene), scene.views[0]
    known, assumed = bmp(view.load(), view.camera), bmp(view.load())
    np.testing.assert_allclose(
        assumed.intrinsics[0], [[1000 * 1001 / 832, 0, 500], [0, 1000 * 1001 / 832, 353], [0, 0, 1]]
    )
    assert np.abs(assumed.keypoints2d - known.keypoints2d).mean() < 5
    np.testing.assert_allclose(
        assumed.transl[:, 2] / known.transl[:, 2], assumed.intrinsics[0, 0, 0] / known.intrinsics[0, 0, 0], rtol=1e-3
    )


def test_a_cap_that_drops_someone_warns(oracle, open_body):
    scene = scene_of_three(open_body)
    with pytest.warns(UserWarning, match="more people than the 2 returned"):
        assert len(oracle(open_body, scene, max_people=2)(scene.views[0].load())) == 2


def test_nobody_gives_empty_rows_of_the_right_shapes(oracle, open_body):
    scene = dataclasses.replace(scene_of_three(open_body), people=())
    people = oracle(open_body, scene)(np.zeros((1, 3000, 3), np.uint8))
    assert (len(people), people.body_pose.shape, people.vertices.shape) == (0, (0, 69), (0, 6890, 3))


def test_a_float_image_or_another_images_camera_is_refused(oracle, open_body):
    bmp = oracle(open_body, scene_of_three(open_body))
    with pytest.raises(InputError, match="uint8"):
        bmp(np.zeros((40, 60, 3)))
    with pytest.raises(InputError, match=r"\(120, 80\)"):
        bmp(np.zeros((40, 60, 3), np.uint8), Camera.from_focal(100, (120, 80)))
    with pytest.raises(InputError, match="in pixels"):
        bmp(np.zeros((40, 60, 3), np.uint8), Camera([[1.2, 0, 0.5], [0, 1.8, 0.5], [0, 0, 1]], (60, 40)))
    with pytest.raises(InputError, match="transposed"):
        Camera(Camera.from_focal(100, (60, 40)).intrinsics.T, (60, 40))


@pytest.mark.parametrize("turns", range(4))
def test_a_slope_has_one_peak_whichever_way_it_rises(turns):
    slope = np.rot90(np.add.outer(np.arange(6.0), np.arange(6.0)), turns)
    np.testing.assert_array_equal(peaks(jnp.asarray(slope)), slope == 10)


def test_suppression_is_greedy_and_a_suppressed_person_suppresses_nobody():
    pixels = jnp.array([0.0, 14, 28, 500, 900])[:, None, None] * jnp.ones((24, 2))
    kept, count, left_over = suppress(pixels, jnp.full(5, 1e4), jnp.arange(5) < 4, max_similarity=0.2, capacity=4)
    assert (kept[:count].tolist(), bool(left_over)) == ([0, 2, 3], False)


def test_a_large_person_does_not_suppress_a_small_one():
    pixels = jnp.array([0.0, 14])[:, None, None] * jnp.ones((24, 2))
    assert suppress(pixels, jnp.array([4e5, 400]), jnp.ones(2, bool), max_similarity=0.3, capacity=4)[1] == 2
