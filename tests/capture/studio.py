"""Rigs and people whose truth is known, in a world whose y axis points up."""

import dataclasses
import functools

import numpy as np
from scipy.spatial.transform import Rotation

import smpl_jax
from hmr_core.data.poses import PosePrior
from hmr_core.geometry.camera import Camera
from hmr_core.geometry.lens import Lens

LENSES = [None, Lens((-0.2, 0.05, 0.001, -0.002)), Lens((0.03, -0.01, 0, 0), "fisheye")]
SIZES = [(640, 480), (540, 960), (320, 240)]
PEOPLE = 64


def ring(count, seed=0, radius=5.0, arc=360):
    """Level cameras of mixed sizes, lenses and heights, all looking at the middle."""
    rng, cameras = np.random.default_rng(seed), []
    for view in range(count):
        angle = np.radians(arc) * (view + rng.uniform(-0.2, 0.2)) / max(count, 3)
        position = np.array([radius * np.sin(angle), rng.uniform(1.2, 2.6), radius * np.cos(angle)])
        camera = Camera.from_focal(0.9 * min(SIZES[view % 3]), SIZES[view % 3])
        camera = camera.looking_at(np.array([0, 0.9, 0]), position=position)
        cameras.append(dataclasses.replace(camera, lens=LENSES[view % 3]))
    return cameras


@functools.cache
def _posed():
    rng, body = np.random.default_rng(0), smpl_jax.load("open")
    poses = np.array([PosePrior.load("held_out").sample(rng) for _ in range(PEOPLE)])
    headings = Rotation.from_rotvec(rng.uniform(-np.pi, np.pi, (PEOPLE, 1)) * (0, 1, 0))
    roots = (headings * Rotation.from_rotvec(poses[:, 0])).as_rotvec()
    posed = body(betas=rng.normal(size=(PEOPLE, 10)), global_orient=roots, body_pose=poses[:, 1:])
    floor = np.asarray(posed.vertices, float)[..., 1].min(1)[:, None, None] * (0, 1, 0)
    return np.asarray(body.keypoints(posed, "coco")) - floor, np.asarray(posed.vertices) - floor


def person(number, x=0.0, z=0.0, mesh=False):
    """The keypoints, or the vertices, of someone on the floor at (x, z)."""
    return _posed()[mesh][number % PEOPLE] + (x, 0, z)


def crowd(count, first=0):
    angles = 2 * np.pi * np.arange(count) / count
    return np.array([person(first + n, 1.2 * np.sin(a), 1.2 * np.cos(a)) for n, a in enumerate(angles)])


def detect(cameras, people, noise=0.0, seed=0):
    """What each camera's detector would give. `noise` is in metres at the person."""
    rng, people = np.random.default_rng(seed), np.reshape(people, (-1, 17, 3))
    pixels = [camera.project(people + rng.normal(0, noise, people.shape)) for camera in cameras]
    return [np.concatenate([each, np.full((len(people), 17, 1), 0.9)], -1) for each in pixels]


def moved(cameras, rotation, shift=(0, 0, 0), scale=1.0):
    """The same cameras once every point x has become `scale * rotation @ x + shift`."""
    turned = [(camera, camera.rotation @ rotation.T) for camera in cameras]
    return [dataclasses.replace(c, rotation=r, translation=scale * c.translation - r @ shift) for c, r in turned]


def distance(found, true):
    return np.nanmean(np.linalg.norm(found - true, axis=-1), axis=-1)
