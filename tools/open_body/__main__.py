"""Builds smpl_jax/assets/open_body.npz from the `anny` package and motion capture."""

import argparse
from pathlib import Path

import numpy as np

from hmr_core.priors.mocap import mirrored, read_collection
from smpl_jax.skeletons import COCO
from tools.open_body.correctives import fit_posedirs
from tools.open_body.decimation import decimate
from tools.open_body.population import Population, draw_population
from tools.open_body.regressors import fit_regressor, superset_regressor
from tools.open_body.skinning import MIRRORED_JOINTS, PARENTS, matrices, skin

OUTPUT = Path(__file__).parents[2] / "smpl_jax" / "assets" / "open_body.npz"
FORMAT_VERSION = 1
VERTICES, COMPONENTS = 6890, 16
BODIES, UNSEEN_BODIES = 1000, 200


def shape_space(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and its principal directions, one standard deviation long; positive betas point outwards."""
    template = vertices.mean(axis=0)
    centred = (vertices - template).reshape(len(vertices), -1)
    leading = np.linalg.eigh(centred @ centred.T).eigenvectors[:, ::-1][:, :COMPONENTS]
    directions = centred.T @ leading / np.sqrt(len(vertices))
    return template, (directions * np.sign(template.ravel() @ directions)).reshape(-1, 3, COMPONENTS)


def build(population: Population, rotvecs: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the body's arrays under the keys of SMPL's files. `rotvecs` are poses to fit over."""
    mean_vertices, mean_joints = (array[:BODIES].mean(axis=0) for array in (population.vertices, population.joints))
    kept, faces = decimate(mean_vertices, population.faces, population.mirror, VERTICES)
    mirror, weights = np.searchsorted(kept, population.mirror[kept]), population.weights[kept]
    template, shapedirs = shape_space(population.vertices[:BODIES, kept])

    # Regressors are applied to posed meshes too, so some of the bodies that they learn from are posed.
    posed = skin(matrices(rotvecs[:40]), population.vertices[:40], population.joints[:40], population.weights)
    vertices = np.concatenate([mean_vertices[None], population.vertices[:400], posed[0]])
    joints = np.concatenate([mean_joints[None], population.joints[:400], posed[1]])
    joint_regressor = fit_regressor(vertices[:, kept], joints, mirror, MIRRORED_JOINTS)
    coco = fit_regressor(vertices[:, kept], population.coco_regressor @ vertices, mirror, COCO.mirror)

    both_sides = matrices(np.concatenate([rotvecs, mirrored(rotvecs)]))
    arrays = {
        "v_template": template,
        "shapedirs": shapedirs,
        "posedirs": fit_posedirs(template, joint_regressor @ template, weights, both_sides),
        "weights": weights,
        "J_regressor": joint_regressor,
        "J_regressor_coco": coco,
        "J_regressor_superset": superset_regressor(coco, joint_regressor, template, mirror),
    }
    report(arrays, population, kept)
    return {name: array.astype(np.float32) for name, array in arrays.items()} | {
        "f": faces.astype(np.uint32),
        "kintree_table": np.array([PARENTS, range(24)]).astype(np.uint32),
    }


def report(arrays: dict[str, np.ndarray], population: Population, kept: np.ndarray) -> None:
    """Prints how closely the body follows Anny on adults that it was not built from."""
    full = population.vertices[BODIES:]
    unseen = full[:, kept]
    errors = {
        "joints": arrays["J_regressor"] @ unseen - population.joints[BODIES:],
        "COCO keypoints": arrays["J_regressor_coco"] @ unseen - population.coco_regressor @ full,
    }
    centred = (unseen - arrays["v_template"]).reshape(len(unseen), -1)
    for count in (10, COMPONENTS):
        basis = np.linalg.qr(arrays["shapedirs"].reshape(-1, COMPONENTS)[:, :count]).Q
        errors[f"surface, {count} betas"] = (centred - centred @ basis @ basis.T).reshape(unseen.shape)
    for name, error in errors.items():
        print(f"{name}: {1000 * np.linalg.norm(error, axis=-1).mean():.1f} mm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", help="folder with index.csv and the BVH archives")
    rng = np.random.default_rng(0)
    rotvecs = read_collection(parser.parse_args().mocap, "train").draw(rng, 600)
    rotvecs = rotvecs + rng.normal(0, 0.15, rotvecs.shape)  # Capture leaves some axes, and the hands, unmoved.
    arrays = build(draw_population(BODIES + UNSEEN_BODIES), rotvecs)
    np.savez_compressed(OUTPUT, format_version=FORMAT_VERSION, **arrays)


if __name__ == "__main__":
    main()
