import dataclasses

import jax
import numpy as np
import pytest

from bmp_jax import Bmp, network
from bmp_jax.config import BmpConfig, DecodeConfig, ModelConfig
from bmp_jax.flipping import average_with_mirror, mirror
from bmp_jax.network import NetworkConfig
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.scene import BodyLabel, Keypoints, Sighting
from hmr_core.weights import Provenance, Weights
from smpl_jax.skeletons import SMPL, SUPERSET
from tests.bmp.test_decoding import true_maps

X = np.diag([-1.0, 1, 1])


def model_of(camera):
    return ModelConfig(NetworkConfig(levels=(4,), grids=(9,)), (256, 256), (128.0,), camera, 300.0)


def in_a_mirror(scene):
    """The world reflected in its plane x = 0, which holds the first camera's axis."""

    def reflected(person):
        (seen,), body = person.sightings, person.body
        points = person.keypoints3d.points[SUPERSET.mirror] @ X
        pixels = Keypoints(SUPERSET, scene.views[0].camera.project(points), seen.keypoints.labelled)
        box = seen.box[[2, 1, 0, 3]] * (-1, 1, -1, 1) + (255, 0, 255, 0)
        return dataclasses.replace(
            person,
            sightings=(Sighting(box, seen.area, pixels),),
            keypoints3d=Keypoints(SUPERSET, points, person.keypoints3d.labelled),
            body=BodyLabel(body.fingerprint, body.betas, X @ body.rotations[SMPL.mirror] @ X, body.transl @ X),
        )

    return dataclasses.replace(scene, people=tuple(map(reflected, scene.people)))


@pytest.mark.parametrize("camera", ["absolute", "cell"])
def test_the_mirror_images_maps_alone_give_the_same_people(open_body, monkeypatch, camera):
    monkeypatch.setattr(network, "prepare", lambda config, maps, precision: maps)
    monkeypatch.setattr(network, "infer_where_likely", lambda config, maps, *_: maps)
    model, scene = model_of(camera), next(s for s in SyntheticScenes(open_body, "easy") if len(s.sighted(0)) == 2)
    (person,), (mesh,) = true_maps(model, open_body, in_a_mirror(scene))
    unseeing = np.full_like(person, -30), np.random.default_rng(0).normal(size=mesh.shape).astype(np.float32)
    maps = [np.concatenate([unseeing[0], person])], [np.concatenate([unseeing[1], mesh])]
    config = BmpConfig(model=model, decode=DecodeConfig(flip=True))
    view = scene.views[0]
    people = Bmp(config, Weights(maps, Provenance({}, None, {}), None), lambda: open_body)(view.load(), view.camera)
    true = [view.camera.from_world(person.vertices) for person, _ in scene.sighted(0)]
    np.testing.assert_allclose(people.vertices, true, atol=4e-3 if camera == "absolute" else 1e-4)
    assert np.abs(view.camera.project(scene.people[0].vertices) - pixels_of(people, view)).mean() < 0.05


def pixels_of(people, view):
    points = people.vertices[0] @ view.camera.intrinsics.T
    return points[:, :2] / points[:, 2:]


@pytest.mark.parametrize("camera", ["absolute", "cell"])
def test_mirroring_twice_is_the_identity_and_probabilities_are_averaged(open_body, camera):
    model, skeleton, rng = model_of(camera), open_body.keypoint_model("superset"), np.random.default_rng(0)
    person, mesh = rng.normal(size=(2, 3, 3, 1)), rng.uniform(0.2, 1, (2, 3, 3, 159))

    @jax.jit
    def run(person, mesh):
        twice = mirror(model, skeleton, mirror(model, skeleton, mesh[0]))
        return twice, jax.nn.sigmoid(average_with_mirror(model, skeleton, person, mesh)[0])

    twice, probability = run(person, mesh)
    np.testing.assert_allclose(twice, mesh[0], atol=1e-6)
    each = 1 / (1 + np.exp(-person))
    np.testing.assert_allclose(probability, (each[0] + each[1, :, ::-1]) / 2, atol=1e-6)
