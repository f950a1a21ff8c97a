import numpy as np
import pytest
import scipy.stats
from scipy.spatial import procrustes as scipy_procrustes
from scipy.spatial.transform import Rotation

from hmr_core.evaluation.average_precision import Detections, average_precision
from hmr_core.evaluation.ledger import Errors, Rows
from hmr_core.evaluation.metrics import procrustes
from hmr_core.scene import SceneKey


def errors_of(keys, scene, unit, **scenes):
    return Errors.join([Rows(np.array(scene, int), {}, {"any": np.zeros(len(keys))} | scenes)], keys, keys, unit)


def test_procrustes_agrees_with_scipy_and_ignores_absent_points():
    rng = np.random.default_rng(0)
    source = rng.normal(size=(14, 3))
    target = Rotation.random(rng=1).apply(3 * source) + rng.normal(0, 0.5, (14, 3)) + 7
    spread = np.linalg.norm(target - target.mean(0))
    expected = scipy_procrustes(target, source)[1] * spread + target.mean(0)
    np.testing.assert_allclose(procrustes(source, target), expected)
    padded = procrustes(np.vstack([source, [50, 0, 0]]), np.vstack([target, [np.nan] * 3]))
    np.testing.assert_allclose(padded[:14], expected)


def test_intervals_draw_whole_sequences_as_scipy_does():
    rng = np.random.default_rng(0)
    means = rng.normal(100, 20, 30)
    keys = [SceneKey("d", "", f"{sequence:02d}", frame) for sequence in range(30) for frame in range(40)]
    errors = errors_of(keys, range(len(keys)), "sequences")
    interval = errors.intervals({"x": errors.mean(np.repeat(means, 40))})["x"]
    expected = scipy.stats.bootstrap([means], np.mean, method="percentile", rng=1).confidence_interval
    assert interval == pytest.approx(expected, abs=0.8)
    assert interval == errors.intervals({"x": errors.mean(np.repeat(means, 40))})["x"]
    alone = errors_of(keys[:40], range(40), "sequences")
    assert alone.intervals({"x": alone.mean(rng.random(40))}) == {}


def test_a_photo_drawn_twice_counts_in_average_precision_as_two_photos_do():
    rng, counts = np.random.default_rng(0), np.array([2, 0, 1, 3, 1, 0, 2, 1])
    hits = rng.random((8, 3, 10, 4)) < 0.5
    photos = np.array([Detections(rng.random(4), hit, ~hit & (rng.random(4) < 0.2), np.full(3, 5)) for hit in hits])

    def scores(chosen):
        keys = [SceneKey("d", frame=number) for number in range(len(chosen))]
        return average_precision(errors_of(keys, [], "photos", judged=chosen))

    repeated = scores(np.repeat(photos, counts))
    for name, score in scores(photos).items():
        assert score(counts[None]) == pytest.approx(repeated[name](np.ones((1, counts.sum()))))
