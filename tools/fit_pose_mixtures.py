"""Fits the two pose mixtures of the scene generator: python -m tools.fit_pose_mixtures MOCAP_FOLDER."""

import argparse

import numpy as np
from scipy.cluster.vq import kmeans2

from hmr_core.data.poses import FORMAT_VERSION, prior_path
from hmr_core.priors.mocap import PoseSet, read_collection

RANK = 20
DRAWS_PER_COMPONENT = 400
# Root, hips, knees, shoulders and elbows move the most flesh, so they decide which poses belong together.
IMPORTANCE = np.repeat([2, 1.5, 1.5, 1, 1, 1, 1, 0.5, 0.5, 1, 0, 0, 0.5, 1, 1, 0.5, 1, 1, 1, 1, 0.3, 0.3, 0, 0], 3)


def fit_mixture(poses: PoseSet, components: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Clusters a balanced draw of the poses, and describes each cluster by its principal directions."""
    drawn = poses.draw(rng, components * DRAWS_PER_COMPONENT).reshape(-1, 72)
    _, labels = kmeans2((drawn * IMPORTANCE).astype(np.float32), components, iter=25, minit="points", rng=rng)
    clusters = [drawn[labels == label] for label in range(components) if np.sum(labels == label) > RANK]

    def factors(cluster: np.ndarray) -> np.ndarray:
        _, spreads, directions = np.linalg.svd(cluster - cluster.mean(axis=0), full_matrices=False)
        return (spreads[:, None] * directions)[:RANK] / np.sqrt(len(cluster))

    return {
        "weights": np.array([len(cluster) for cluster in clusters], np.float32) / sum(map(len, clusters)),
        "means": np.array([cluster.mean(axis=0) for cluster in clusters], np.float16),
        "factors": np.array([factors(cluster) for cluster in clusters], np.float16),
        "lower": np.array([np.quantile(cluster, 0.01, axis=0) for cluster in clusters], np.float16),
        "upper": np.array([np.quantile(cluster, 0.99, axis=0) for cluster in clusters], np.float16),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", help="folder with index.csv and the BVH archives")
    folder = parser.parse_args().mocap
    for split, components in (("train", 128), ("held_out", 64)):
        poses = read_collection(folder, split)
        mixture = fit_mixture(poses, components, np.random.default_rng(0))
        np.savez_compressed(prior_path(split), format_version=FORMAT_VERSION, subjects=poses.subjects, **mixture)
        print(f"{prior_path(split).name}: {len(poses.rotvecs) // 2} frames of {len(poses.subjects)} subjects")


if __name__ == "__main__":
    main()
