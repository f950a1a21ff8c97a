import numpy as np

from hmr_core.geometry.camera import Camera
from hmr_core.geometry.triangulation import triangulate
from lmt_jax.consensus import by_consensus
from smpl_jax.skeletons import H36M


def test_three_views_outvote_one_that_is_mirrored_and_another_wrong_joint():
    rng, camera = np.random.default_rng(0), Camera.from_focal(400, (224, 224))
    places = [4 * np.array([np.cos(angle), 0.2, np.sin(angle)]) for angle in (0, 1.3, 2.9, 4.4)]
    cameras = [camera.looking_at(np.zeros(3), position=place) for place in places]
    joints, projections = rng.normal(0, 0.4, (17, 3)), np.array([own.projection for own in cameras])
    pixels, weights = np.array([own.project(joints) for own in cameras]), np.ones((4, 17))
    pixels[1] = pixels[1, H36M.mirror]
    pixels[2, 5] += 60

    def worst(pixels, weights):
        return np.linalg.norm(triangulate(projections, pixels, weights) - joints, axis=1).max()

    assert worst(pixels, weights) > 0.1 > 0.005 > worst(*by_consensus(projections, pixels, weights, 8.0))
