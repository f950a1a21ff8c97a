"""Fits the default solver's pose prior: python -m tools.fit_pose_gaussian MOCAP_FOLDER."""

import argparse

import numpy as np
from scipy.cluster.vq import kmeans2

from hmr_core.priors.mocap import PoseSet, read_collection
from smpl_jax.fitting.gaussian import FORMAT_VERSION, SHIPPED_FILE
from tools.fit_pose_mixtures import IMPORTANCE

PROTOTYPES = 12
# Radians of independent spread on every axis. Capture holds some axes still that real bodies do move.
SLACK = 0.05
WIDENING = 1.5  # New performers stray further from the mean than the few that it was taken over.


def fit_gaussian(poses: PoseSet) -> dict[str, np.ndarray]:
    """Returns the arrays of a `GaussianPrior`."""
    rng = np.random.default_rng(0)
    angles, drawn = (rotvecs[:, 1:22].reshape(-1, 63) for rotvecs in (poses.rotvecs, poses.draw(rng, 20_000)))
    covariance = WIDENING * np.cov(angles.T, aweights=poses.probabilities) + SLACK**2 * np.eye(63)
    _, labels = kmeans2(drawn * IMPORTANCE[3:66], PROTOTYPES, iter=30, minit="++", rng=rng)
    arrays = {
        "mean": poses.probabilities @ angles,
        "precision": np.linalg.inv(covariance),
        "prototypes": np.array([drawn[labels == label].mean(axis=0) for label in range(PROTOTYPES)]),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", help="folder with index.csv and the BVH archives")
    poses = read_collection(parser.parse_args().mocap, "train")
    np.savez_compressed(SHIPPED_FILE, format_version=FORMAT_VERSION, subjects=poses.subjects, **fit_gaussian(poses))


if __name__ == "__main__":
    main()
