"""What it means for a reader to recover the scenes that a writer put on disk."""

import numpy as np

from hmr_core.data.datasets import Locations, open_dataset
from tests.datasets.layouts.stage import frame_shown


def opened(name, split, written, **options):
    return open_dataset(name, split, Locations(datasets={name: written.root}), **options)


def assert_recovered(dataset, written, joints, pixels=0.02):
    """Compares keys, cameras, images, keypoints and boxes. Each person must have this many 3D joints."""
    assert len(dataset)
    for scene in dataset:
        true = written.scenes[scene.key]
        np.testing.assert_allclose(scene.up, true.up)
        assert len(scene.people) == len(true.people)
        for person, actual in zip(scene.people, true.people, strict=True):
            assert person.absolute and person.keypoints3d.labelled.sum() == joints
            assert_same_points(person.keypoints3d, actual.keypoints3d, 1e-4)
        for number, view in enumerate(scene.views):
            slot = [one.source for one in true.views].index(view.source)
            assert view.size == true.views[slot].size
            assert frame_shown(view.load()) == scene.key.frame % 28
            for person, actual in zip(scene.people, true.people, strict=True):
                expected = true.views[slot].camera.project(actual.vertices[::50])
                np.testing.assert_allclose(view.camera.project(actual.vertices[::50]), expected, atol=pixels)
                seen, points = person.sightings[number], person.keypoints3d
                assert_same_points(seen.keypoints, actual.sightings[slot].keypoints, pixels)
                reprojected = view.camera.project(points.points)[points.labelled]
                labelled = seen.keypoints.as_skeleton(points.skeleton).points[points.labelled]
                np.testing.assert_allclose(reprojected, labelled, atol=pixels)
                assert overlap(seen.box, actual.sightings[slot].box) > 0.5


def assert_same_points(read, true, tolerance):
    assert read.labelled.any()
    np.testing.assert_allclose(
        read.points[read.labelled], true.as_skeleton(read.skeleton).points[read.labelled], atol=tolerance
    )


def overlap(first, second):
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(min=0).prod()
    return shared / (np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - shared)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
