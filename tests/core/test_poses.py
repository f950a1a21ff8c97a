import numpy as np
import pytest

from hmr_core.data.poses import SPLITS, PosePrior
from hmr_core.priors.mocap import mirrored, read_collection
from smpl_jax.errors import InputError


def samples(split, count=3000):
    rng = np.random.default_rng(0)
    return np.stack([PosePrior.load(split).sample(rng) for _ in range(count)])


def test_the_splits_share_no_subject():
    train, held_out = (set(PosePrior.load(split).subjects) for split in SPLITS)
    assert min(len(train), len(held_out)) > 5
    assert not train & held_out


@pytest.mark.parametrize("split", SPLITS)
def test_samples_are_seeded_varied_and_human(split):
    poses = samples(split)
    assert (poses.shape[1:], poses.dtype) == ((24, 3), np.float32)
    np.testing.assert_array_equal(poses[:5], samples(split, 5))
    assert np.abs(poses[:, 0, 1]).max() < 1e-3, "the root has no heading"
    knees = poses[:, [4, 5], 0]
    assert knees.min() > -0.35
    assert knees.max() > 2
    assert np.quantile(poses[:, 18, 1], 0.99) < 0.2, "the left elbow bends forwards"


@pytest.mark.parametrize("split", SPLITS)
def test_the_mean_pose_is_upright_symmetric_and_the_mean_of_samples(split):
    mean = PosePrior.load(split).mean_pose
    assert not mean[0].any()
    np.testing.assert_allclose(mirrored(mean[None])[0], mean, atol=0.03)
    np.testing.assert_allclose(samples(split).mean(axis=0)[1:], mean[1:], atol=0.05)


def test_a_mixture_has_the_spread_of_its_motion_capture(shared_data):
    poses = read_collection(shared_data / "mocap", "held_out")
    assert poses.subjects == PosePrior.load("held_out").subjects
    drawn = poses.draw(np.random.default_rng(0), 3000)
    np.testing.assert_allclose(samples("held_out").std(axis=0), drawn.std(axis=0), atol=0.06)


def test_an_unknown_split_is_refused():
    with pytest.raises(InputError, match="held_out"):
        PosePrior.load("test")
