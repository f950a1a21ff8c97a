"""Unprojection and soft-argmax against their definitions, which hold every volume."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.ndimage import map_coordinates

from hmr_core.geometry.camera import Camera
from lmt_jax.volume import cuboid_axes, soft_argmax, unproject
from tests.gradients import assert_same_values_and_gradients, normal

AXES = [np.linspace(-1, 1, count, dtype=np.float32) for count in (6, 5, 4)]
VOXELS = np.stack(np.meshgrid(*AXES, indexing="ij"), axis=-1)
HEIGHT, WIDTH = 7, 10
MAPS = 3 * normal(2, 3, HEIGHT, WIDTH, 2)
PRESENT = np.array([[True, True, True], [True, False, True]])


def projection(*position):
    camera = Camera.from_focal(14, (WIDTH, HEIGHT)).looking_at(np.array([0.1, 0, 0]), position=np.array(position))
    return camera.projection


# The last camera stands inside the cuboid.
PROJECTIONS = np.float32([[projection(3, 0.5, 1), projection(-1, 1, 3), projection(0.2, 0.1, -0.8)]] * 2)


def by_definition(maps, projections, present, mask_views):
    u, v, depth = np.einsum("vij,xyzj->ivxyz", projections, np.pad(VOXELS, [(0, 0)] * 3 + [(0, 1)], constant_values=1))
    column, row = u / depth, v / depth
    sample = functools.partial(map_coordinates, order=1, mode="nearest" if mask_views else "constant")
    samples = jax.vmap(jax.vmap(sample, (-1, None), -1))(maps, [row, column]) * (depth > 0)[..., None]
    counted = np.broadcast_to(present[:, None, None, None], depth.shape)
    if mask_views:
        counted = counted & (depth > 0) & (abs(column - (WIDTH - 1) / 2) < WIDTH / 2) & (abs(row - 3) < HEIGHT / 2)
        assert {0, 1, 2} <= set(counted.sum(0).ravel())
    weights = jnp.exp(samples) * counted[..., None]
    return (weights * samples).sum(0) / jnp.where(counted.any(0)[..., None], weights.sum(0), 1)


@functools.partial(jax.jit, static_argnames="mask_views")
def volume_and_gradient(maps, projections, present, mask_views):
    volume, pull_back = jax.vjp(lambda maps: unproject(maps, projections, present, AXES, mask_views), maps)
    return volume, *pull_back(normal(*volume.shape))


def test_the_cuboid_includes_its_faces():
    np.testing.assert_allclose(cuboid_axes(5, 2.0), [[-1, -0.5, 0, 0.5, 1]] * 3)


@pytest.mark.parametrize("mask_views", [True, False])
def test_unprojection_is_a_softmax_of_bilinear_samples(mask_views):
    assert_same_values_and_gradients(
        lambda maps: unproject(maps, PROJECTIONS, PRESENT, AXES, mask_views),
        lambda maps: jnp.stack(
            [by_definition(*row, mask_views) for row in zip(maps, PROJECTIONS, PRESENT, strict=True)]
        ),
        MAPS,
    )


@pytest.mark.parametrize("mask_views", [True, False])
def test_neither_the_order_of_the_views_nor_absent_ones_matter(mask_views):
    run = functools.partial(volume_and_gradient, mask_views=mask_views)
    volume, gradient = run(MAPS, PROJECTIONS, PRESENT)
    maps, projections, order = MAPS.copy(), PROJECTIONS.copy(), [1, 2, 0]
    maps[~PRESENT], projections[~PRESENT] = np.nan, np.nan
    other_volume, other_gradient = run(maps[:, order], projections[:, order], PRESENT[:, order])
    np.testing.assert_allclose(other_volume, volume, atol=1e-5)
    np.testing.assert_allclose(other_gradient, gradient[:, order], atol=1e-5)
    assert not np.any(gradient[~PRESENT])

    assert not any(map(np.any, run(MAPS, 0 * PROJECTIONS, PRESENT & False)))
    assert all(np.isfinite(array).all() for array in run(1e4 * MAPS, PROJECTIONS, PRESENT))


def test_unprojection_holds_no_volume_for_each_view():
    def scratch(views):
        def total(maps, projections):
            return jnp.square(unproject(maps, projections, np.ones((1, views), bool), cuboid_axes(16, 2))).sum()

        compiled = jax.jit(jax.grad(total)).lower(normal(1, views, 8, 8, 32), normal(1, views, 3, 4)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(12) - scratch(2) < 10 * (16**3 * 32 * 4) / 3


def test_soft_argmax_is_the_mean_under_a_softmax():
    assert_same_values_and_gradients(
        lambda logits: soft_argmax(logits, AXES),
        lambda logits: jnp.einsum("bxyzp,xyzk->bpk", jax.nn.softmax(logits, axis=(1, 2, 3)), VOXELS),
        3 * normal(2, 6, 5, 4, 7) + np.float32([0, 0, 0, 0, 0, 100, -100]),
    )
