"""From the first stage to the second: its weights, and the pseudo depth that it writes."""

import dataclasses

import jax
import numpy as np
import pytest

from bmp_jax import load
from bmp_jax.losses import ordinal_loss
from bmp_jax.meshes import paper_depth
from bmp_jax.predictor import Bmp
from bmp_jax.pseudo_depth import PseudoDepths, Tally, store_depths
from bmp_jax.task import BmpTask
from hmr_core import Camera, People, read_image
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.weights import Weights
from smpl_jax import InputError
from smpl_jax.skeletons import COCO
from tests.bmp.test_variants import variant
from tests.cli.test_end_to_end import TINY, flags, hmr


def random_variables(task, seed):
    rng, shapes = np.random.default_rng(seed), jax.eval_shape(task.init, jax.random.key(0))
    variables = jax.tree.map(lambda like: rng.uniform(0.01, 0.02, like.shape).astype(like.dtype), shapes)
    return variables | {"constants": {"mean": task._mean}}


def test_a_new_run_takes_what_means_the_same_and_lists_the_rest(tmp_path, caplog):
    first = BmpTask(variant("demo+absolute+crops", **TINY, **{"model.network.predicts_depth": False}))
    earlier = dataclasses.replace(first.provenance, seen={"h36m": ["S1"]})
    Weights(theirs := random_variables(first, 0), earlier, 1).save(tmp_path / "first.safetensors")
    settings = TINY | {"start_from": tmp_path / "first.safetensors", "loss.weights.adversarial": 0.01}
    second = BmpTask(variant("demo", **settings))
    started = second.warm_start(own := random_variables(second, 1))

    np.testing.assert_equal(started["params"]["backbone"], theirs["params"]["backbone"])
    np.testing.assert_equal(started["params"]["discriminator"], own["params"]["discriminator"])
    now, before, fresh = (tree["params"]["head"]["mesh_output"]["kernel"] for tree in (started, theirs, own))
    taken, kept = [*range(154), 157], [154, 155, 156, 158]
    np.testing.assert_array_equal(now[..., taken], before[..., taken])
    np.testing.assert_array_equal(now[..., kept], fresh[..., kept])
    assert not started["constants"]["mean"][154:].any()
    assert "discriminator, the depth channel, the camera channels" in caplog.text
    assert second.provenance.seen["h36m"] == ["S1"]
    with pytest.raises(InputError, match="first stage"):
        BmpTask(variant("demo", **TINY, start_from=tmp_path / "none")).warm_start(own)


def test_the_papers_scale_keeps_its_pixels_per_metre_on_a_larger_canvas(tmp_path):
    first = BmpTask(variant("demo+absolute+crops", **TINY))
    Weights(theirs := random_variables(first, 0), first.provenance, 30).save(tmp_path / "first.safetensors")
    second = BmpTask(
        variant("demo+absolute", **TINY | {"model.canvas": "192,64"}, start_from=tmp_path / "first.safetensors")
    )

    def pixels_per_metre(task, variables):
        layer = variables["params"]["head"]["mesh_output"]
        scale = layer["kernel"][..., 154].sum() + layer["bias"][154] + variables["constants"]["mean"][154]
        return float(task.config.model.focal / paper_depth(task.config.model, scale))

    started = second.warm_start(random_variables(second, 1))
    assert pixels_per_metre(second, started) == pytest.approx(pixels_per_metre(first, theirs), rel=1e-5)


class Knowing(Bmp):
    """Finds all but the first person in reverse order, at their true depth under a focal length of 100.

    The depth channel says so for all but the last person, and the meshes stand a tenth further, but for that one's.
    """

    def __init__(self, body, scene):
        self.config, self.body, self._scene = variant("demo"), body, scene

    def describe(self):
        return {"trained_on": {"h36m": ["S5"]}}

    def __call__(self, image, camera=None):
        seen, camera = self._scene.sighted(0)[:0:-1], self._scene.views[0].camera
        depth = np.array([camera.from_world(person.keypoints3d.pelvis)[2] for person, _ in seen])
        blank = {field.name: np.zeros(len(seen)) for field in dataclasses.fields(People)[:9]}
        pixels = np.array([sighting.keypoints.as_skeleton(COCO).points for _, sighting in seen])
        intrinsics = np.tile(np.diag([100.0, 100, 1]), (len(seen), 1, 1))
        depth, rest = depth * 100 / camera.intrinsics[0, 0], np.arange(len(seen)) > 0
        blank["keypoints3d"] = np.ones((17, 3)) * (depth * (1 + 0.1 * rest))[:, None, None]
        return People(**blank, keypoints2d=pixels, intrinsics=intrinsics, depth=depth * rest)


def test_pseudo_depth_goes_to_the_right_people_at_the_later_stages_focal_length(open_body, tmp_path):
    scene = SyntheticScenes(open_body, "crowd")[1]
    camera, photo = scene.views[0].camera, (dataclasses.replace(scene.views[0], camera=None),)
    photo = dataclasses.replace(scene, views=photo)
    missing = dataclasses.replace(photo.views[0], source="gone.jpg", load=lambda: read_image(tmp_path / "cut.jpg"))
    (tmp_path / "cut.jpg").write_bytes(b"cut")
    missing, count = dataclasses.replace(photo, views=(missing,)), len(scene.sighted(0))
    with pytest.warns(UserWarning, match="cut.jpg"):
        tally = store_depths(Knowing(open_body, scene), [[scene, missing, photo]], tmp_path / "d.npz")
    assert tally == Tally(people=count, matched=count - 1, by_camera=1, unreadable=1)
    pseudo = PseudoDepths(tmp_path / "d.npz")
    true = [camera.from_world(person.keypoints3d.pelvis)[2] for person, _ in scene.sighted(0)]
    longer = Camera.from_focal(2 * camera.intrinsics[0, 0], camera.size)
    np.testing.assert_allclose(pseudo.of(photo, 0, longer), [np.nan, *np.multiply(true[1:], 2)], rtol=1e-5)
    assert np.isnan([pseudo.of(scene, 0, camera), pseudo.of(missing, 0, camera)]).all()
    assert pseudo.seen == {"h36m": ["S5"]}
    with pytest.raises(InputError, match="Make it again"):
        pseudo.of(dataclasses.replace(photo, key=dataclasses.replace(photo.key, frame=7)), 0, camera)


@pytest.mark.filterwarnings("ignore:.*may hold more people", "ignore:Only")
def test_pseudo_depth_from_the_first_stage_changes_the_second_stages_loss(tmp_path, monkeypatch):
    # An untrained first stage finds nobody closely, so any overlap counts here. The slow test below trains one.
    monkeypatch.setattr("bmp_jax.pseudo_depth.MIN_SIMILARITY", 1e-9)
    assert hmr("synth", "--out", tmp_path, "--scenes", 2, "--level", "crowd", "--size", 96, 64) == 0
    first = BmpTask(variant("demo+crops", **TINY))
    Weights(random_variables(first, 0), first.provenance, 1).save(weights := tmp_path / "first.safetensors")
    photos = TINY | {"data.coco.annotations": tmp_path / "annotations.json", "loss.max_cells": 8}
    labelling = "label", weights, "--depths", "--threshold", 0, "--config", "bmp:demo", *flags(photos)
    assert hmr(*labelling, "--out", tmp_path / "depths.npz") == 0

    def ordinal(**settings):
        task = BmpTask(variant("demo", **photos, **settings, **{"data.synthetic.weight": 0, "loss.weights.ordinal": 1}))
        batch = jax.tree.map(lambda field: field[None], task.example(0, 1, 0))
        assert not batch.has_depth.any()
        depth = np.arange(8.0)[None]
        return ordinal_loss(depth, np.ones((1, 8)), batch.distance, batch.has_distance, batch.person, 0.3)

    assert ordinal() == 0 < ordinal(pseudo_depth=tmp_path / "depths.npz")


@pytest.mark.slow
def test_the_three_commands_of_the_recipe_order_people_in_photos_without_depth(open_body, tmp_path):
    stage = {"train.steps": 500, "train.batch_size": 16, "model.canvas": "64,64", "model.scales": 40}
    stage |= {"model.network.grids": 4, "loss.weights.depth": 0.1, "data.synthetic.level": "crowd"}
    stage |= {"data.synthetic.size": "192,128", "decode.min_probability": 0.1, "decode.min_confidence": 0.1}
    assert hmr("train", "--config", "bmp:demo+crops", "--workdir", tmp_path / "first", *flags(stage)) == 0
    assert hmr("synth", "--out", tmp_path / "photos", "--scenes", 40, "--level", "crowd", "--seed", 5) == 0
    photos = {"data.coco.annotations": tmp_path / "photos" / "annotations.json", "data.synthetic.weight": 0}
    depths = tmp_path / "depths.npz"
    assert hmr("label", tmp_path / "first", "--depths", "--config", "bmp:crowd", *flags(photos), "--out", depths) == 0

    second = photos | {"start_from": tmp_path / "first", "pseudo_depth": depths, "train.steps": 2}
    task, agree = BmpTask(variant("crowd", **second)), []
    for photo, scene in zip(task._scenes.sources[0], SyntheticScenes(open_body, "crowd", seed=5), strict=False):
        camera = scene.views[0].camera
        true = np.array([camera.from_world(person.keypoints3d.pelvis)[2] for person, _ in scene.sighted(0)])
        true, found = (np.subtract.outer(z, z) for z in (true, PseudoDepths(depths).of(photo, 0, camera)))
        agree += (found > 0)[(true > 0.5) & np.isfinite(found)].tolist()
    assert len(agree) > 50 and np.mean(agree) > 0.85
    assert hmr("train", "--config", "bmp:crowd", "--workdir", tmp_path / "second", *flags(second)) == 0
    assert '"ordinal": 0.0,' not in (tmp_path / "second" / "metrics.jsonl").read_text()
    assert load(tmp_path / "second").config.pseudo_depth == str(depths)
