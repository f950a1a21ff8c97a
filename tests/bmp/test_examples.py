"""Augmentation, occlusion, and what the discriminator and the ordinal term are given."""

import dataclasses
import pickle

import numpy as np
import PIL.Image
import pytest

import smpl_jax
from bmp_jax.examples import ExampleBuilder
from bmp_jax.occlusion import OcclusionConfig, occlude
from bmp_jax.real_bodies import RealBodies
from hmr_core.data.labels import warp_labels
from hmr_core.data.occluders import load_occluders, paste
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.geometry.affine import Affine
from hmr_core.geometry.camera import project
from hmr_core.scene import BodyLabel, Keypoints, Sighting, View
from smpl_jax import InputError
from smpl_jax.motion import Motion, write_amass
from smpl_jax.skeletons import SUPERSET
from tests.bmp.test_variants import variant

SQUARE = np.full((40, 40, 4), 255, np.uint8)


@pytest.fixture(scope="module")
def scene(open_body):
    return SyntheticScenes(open_body, "solo", size=(500, 375))[0]


@pytest.mark.parametrize("name", ["demo", "demo+absolute", "demo+crops"])
def test_augmented_labels_reproject_onto_the_augmented_image(open_body, scene, name):
    config = variant(name, **{"augment.flip": 0.5, "augment.zoom": "0.6,0.9", "augment.shift": 0.05})
    build, ((_, sighting),) = ExampleBuilder(config, open_body, adapts=False), scene.sighted(0)
    left, right = SUPERSET.index("left_hip"), SUPERSET.index("right_hip")
    offsets = np.indices((500, 375)).T - sighting.keypoints.points[left]
    spot = np.repeat(255 * np.exp(-np.square(offsets).sum(-1, keepdims=True) / 200), 3, -1).round().astype(np.uint8)
    marked = dataclasses.replace(scene, views=(dataclasses.replace(scene.views[0], load=spot.copy),))
    flips = set()
    for seed in range(6):
        example = build(np.random.default_rng(seed), marked)
        pixels = project(example.keypoints3d[0], example.intrinsics)
        np.testing.assert_allclose(pixels, example.keypoints2d[0], atol=0.01)
        brightness = example.image[..., 0].astype(float)
        seen = np.tensordot(brightness, np.indices((128, 128)).T, 2) / brightness.sum()
        flips.add(joint := min(left, right, key=lambda joint: np.linalg.norm(pixels[joint] - seen)))
        assert np.linalg.norm(pixels[joint] - seen) < 0.1
    assert flips == {left, right}


def test_flipping_twice_is_the_identity(open_body, scene):
    size, flip = scene.views[0].size, Affine.flip(scene.views[0].size[0])
    once, plain = (warp_labels(scene, 0, affine, size, open_body) for affine in (flip, Affine.shift(0, 0)))
    person = dataclasses.replace(
        scene.people[0],
        sightings=(Sighting(once.boxes[0], 1.0, Keypoints(SUPERSET, once.keypoints2d[0], once.labelled2d[0])),),
        keypoints3d=Keypoints(SUPERSET, once.keypoints3d[0], once.labelled3d[0]),
        body=BodyLabel(open_body.fingerprint, once.betas[0], once.rotations[0], np.zeros(3)),
    )
    image = scene.views[0].load()
    mirrored = dataclasses.replace(scene, views=(View.of(flip.warp(image, size)),), people=(person,))
    twice = warp_labels(mirrored, 0, flip, size, open_body)
    np.testing.assert_array_equal(flip.warp(mirrored.views[0].load(), size), image)
    for name in ("boxes", "keypoints2d", "keypoints3d", "rotations", "betas"):
        np.testing.assert_allclose(getattr(twice, name), getattr(plain, name), atol=1e-9)
    assert np.abs(once.rotations - plain.rotations).max() > 0.1


def test_occluders_have_the_papers_chance_size_and_place(open_body, scene):
    labels = warp_labels(scene, 0, Affine.shift(250, 250), (1000, 900), open_body)
    area, rng = np.prod(labels.boxes[0, 2:] - labels.boxes[0, :2]), np.random.default_rng(0)

    def pasted(**settings):
        shares, distances = [], []
        for _ in range(60):
            occlude(rng, OcclusionConfig(**settings), [SQUARE], image := np.zeros((900, 1000, 3), np.uint8), labels)
            if len(covered := np.argwhere(image[::2, ::2, 0])[:, ::-1] * 2):
                shares.append(4 * len(covered) / area)
                distances.append(np.linalg.norm(labels.keypoints2d[0] - covered.mean(0), axis=1).min() / area**0.5)
        return np.array(shares), np.array(distances)

    shares, distances = pasted(placement="keypoint", jitter=0.0)
    assert 20 < len(shares) < 40 and distances.max() < 0.02
    assert 0.09 < shares.min() < 0.12 and 0.18 < shares.max() < 0.21
    assert np.median(pasted(placement="random")[1]) > 0.5
    assert not len(pasted(placement="keypoint", min_keypoints=25)[0])


def test_an_object_is_blended_by_its_alpha_and_cut_at_the_edge():
    image = np.full((10, 10, 3), 100, np.uint8)
    paste(image, np.full((4, 4, 4), (200, 100, 0, 51), np.uint8), np.array([0.5, 9.5]), area=16)
    paste(image, SQUARE, np.array([-30.0, 50.0]), area=16)
    expected = np.full((10, 10, 3), 100)
    expected[8:, :3] = (120, 100, 80)
    np.testing.assert_array_equal(image, expected)


def test_voc_gives_its_whole_objects_that_are_not_people(tmp_path):
    root = tmp_path / "VOCdevkit" / "VOC2012"
    objects = [("person", 0, 0), ("dog", 0, 0), ("car", 1, 0), ("cat", 0, 1), ("bird", 0, 0)]
    photo, numbers = np.full((100, 300, 3), (200, 30, 30), np.uint8), np.zeros((100, 300), np.uint8)
    for number in range(1, 6):
        numbers[20 : 80 if number < 5 else 30, 60 * number - 50 : 60 * number - 10] = number
    entries = "".join(
        f"<object><name>{name}</name><truncated>{cut}</truncated><difficult>{hard}</difficult></object>"
        for name, cut, hard in objects
    )
    for name in ("Annotations", "JPEGImages", "SegmentationObject"):
        (root / name).mkdir(parents=True)
    (root / "Annotations" / "a.xml").write_text(f"<annotation><segmented>1</segmented>{entries}</annotation>")
    PIL.Image.fromarray(photo).save(root / "JPEGImages" / "a.jpg")
    mask = PIL.Image.fromarray(numbers)
    mask.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    mask.save(root / "SegmentationObject" / "a.png")
    (dog,) = load_occluders(tmp_path)
    assert dog.shape == (30, 20, 4) and (dog[0, 0, 3], dog[15, 10, 3]) == (192, 255)
    np.testing.assert_allclose(dog[15, 10, :3], (200, 30, 30), atol=3)
    with pytest.raises(InputError, match=r"a\.jpg is not a cut-out"):
        load_occluders(root / "JPEGImages")


def test_real_cut_outs_load(shared_data):
    objects = load_occluders(shared_data / "real" / "occluders")
    assert len(objects) == 59 and all(cut_out[..., 3].min() < 128 < cut_out[..., 3].max() for cut_out in objects)


def test_real_bodies_come_from_mosh_or_amass(open_body, stand_in_file, tmp_path):
    pose, shape, smpl = np.zeros((5, 24, 3)), np.arange(10.0), smpl_jax.load(stand_in_file)
    pose[:, 0], pose[:, 18] = 2.0, (0.25, -1.0, 0.5)  # the root, which must not show, and the left elbow
    np.savez(tmp_path / "mosh_annot.npz", pose=pose.reshape(5, 72), shape=np.tile(shape, (5, 1)))
    (tmp_path / "mosh" / "01").mkdir(parents=True)
    clip = {"new_poses": pose.reshape(5, 72), "betas": shape}
    (tmp_path / "mosh" / "01" / "a.pkl").write_bytes(pickle.dumps(clip, protocol=2))
    (tmp_path / "mosh" / "neutrSMPL_H3.6").mkdir()
    (tmp_path / "mosh" / "neutrSMPL_H3.6" / "S9.pkl").write_bytes(pickle.dumps(clip | {"new_poses": np.ones((50, 72))}))
    write_amass(tmp_path / "amass" / "s" / "a_poses.npz", Motion(pose, np.zeros((5, 3)), 10.0, shape))
    left, right = np.zeros((2, 23, 3))
    left[17], right[18] = (0.25, -1.0, 0.5), (0.25, 1.0, -0.5)
    for name, body, own_shapes in [
        ("mosh_annot.npz", smpl, True),
        (".", smpl, True),
        ("mosh", smpl, True),
        ("mosh", open_body, False),
        ("amass", smpl, False),
    ]:
        poses, shapes = RealBodies(str(tmp_path / name), body).draw(np.random.default_rng(0), 20)
        as_left, as_right = ((poses == side).all((1, 2)) for side in (left, right))
        assert (as_left | as_right).all() and as_left.any() and as_right.any()
        assert (shapes == shape).all() == own_shapes
    np.savez(tmp_path / "other.npz", pose=pose)
    with pytest.raises(InputError, match=r"other\.npz: it lacks"):
        RealBodies(str(tmp_path / "other.npz"), smpl)
