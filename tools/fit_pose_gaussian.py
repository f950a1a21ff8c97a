"""Fits the default solver's pose prior: python -m tools.fit_pose_gaussian MOCAP_FOLDER."""

import argparse

import numpy as np
from scipy.cluster.vq import kmeans2

from hmr_core.priors.mocap import PoseSet, read_collection
from smpl_jax.fitting.gaussian import FORMAT_VERSION, SHIPPED_FILE
from tools.fit_pose_mixtures import IMPORTANCE

COMPONENTS, DRAWS, ROUNDS = 12, 40_000, 4
# A few performers understate how new ones move, so the covariances are loosened in four ways.
POOLING = 0.55  # The overall covariance's share in each component's. With less, sparse fits stick in wrong minima.
DECORRELATION = 0.3  # Correlations shrink by this share.
WIDENING = 1.2
SLACK = 0.03  # Radians of independent spread on every axis. Capture holds some axes still that real bodies do move.


def fit_gaussians(poses: PoseSet) -> dict[str, np.ndarray]:
    """Returns the arrays of a `GaussianPrior`. Clusters begin as k-means, and poses then move to the likeliest."""
    rng = np.random.default_rng(0)
    angles = poses.draw(rng, DRAWS)[:, 1:22].reshape(-1, 63).astype(float)
    _, labels = kmeans2(angles * IMPORTANCE[3:66], COMPONENTS, iter=30, minit="++", rng=rng)
    for _ in range(1 + ROUNDS):
        clusters = [angles[labels == label] for label in np.unique(labels)]
        means = np.array([cluster.mean(axis=0) for cluster in clusters])
        spreads = (1 - POOLING) * np.array([np.cov(cluster.T) for cluster in clusters]) + POOLING * np.cov(angles.T)
        spreads *= WIDENING * np.where(np.eye(63), 1, 1 - DECORRELATION)
        precisions = np.linalg.inv(spreads + SLACK**2 * np.eye(63))
        peaks = np.log([len(cluster) for cluster in clusters]) + np.linalg.slogdet(precisions)[1] / 2
        offsets = angles - means[:, None]
        labels = np.argmax(peaks[:, None] - np.sum(offsets @ precisions * offsets, axis=2) / 2, axis=0)
    arrays = {"prototypes": means, "precisions": precisions, "log_peaks": peaks - peaks.max()}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", help="folder with index.csv and the BVH archives")
    poses = read_collection(parser.parse_args().mocap, "train")
    np.savez_compressed(SHIPPED_FILE, format_version=FORMAT_VERSION, subjects=poses.subjects, **fit_gaussians(poses))


if __name__ == "__main__":
    main()
