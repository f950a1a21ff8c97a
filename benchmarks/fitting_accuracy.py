"""Measures the solvers on motion-capture subjects that no prior has seen, and prints Markdown tables.

python benchmarks/fitting_accuracy.py MOCAP_FOLDER
"""

import argparse

import jax
import numpy as np
from fitting_cases import NOISE, draw_people, errors, with_noise
from scipy.spatial.transform import Rotation

import smpl_jax
from hmr_core.priors.mocap import read_collection
from smpl_jax.fitting import Adam, Fit, fit_joints, fit_keypoints, fit_vertices

MANY, FEW = 1000, 200
COLLARS_SPINE_AND_WRISTS = np.array([13, 14, 3, 6, 9, 20, 21])
LIMB_JOINTS = np.array([1, 2, 4, 5, 15, 16, 17, 18, 19])
INNER = np.setdiff1d(np.arange(24), [10, 11, 22, 23])
WRONG_MINIMUM = 30


def turned(people: dict[str, np.ndarray], joints: np.ndarray, rotvecs: np.ndarray) -> dict[str, np.ndarray]:
    pose = people["body_pose"].copy()
    rotations = Rotation.from_rotvec(pose[:, joints - 1].reshape(-1, 3)) * Rotation.from_rotvec(rotvecs.reshape(-1, 3))
    pose[:, joints - 1] = rotations.as_rotvec().reshape(rotvecs.shape)
    return people | {"body_pose": pose}


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(distances.argmax())
    return np.array(chosen)


def two_views(points: jax.Array) -> jax.Array:
    """Cameras with a focal length of 1,000 pixels, 4 m from the origin and 90 degrees apart."""
    rotations = Rotation.from_euler("y", [[0], [90]], degrees=True).as_matrix()
    seen = points[None] @ rotations.mT + np.array([[[0, 0, 4.0]]])
    return 1000 * seen[..., :2] / seen[..., 2:]


def row(name: str, fit: Fit, millimetres: np.ndarray) -> None:
    wrong, converged = np.sum(millimetres > WRONG_MINIMUM), np.mean(fit.converged)
    figures = f"{len(millimetres)} | {millimetres.mean():.2f} | {millimetres.max():.1f} | {wrong} | {converged:.1%}"
    print(f"| {name} | {figures} |", flush=True)


def header(title: str) -> None:
    print(f"\n| {title} | Fits | Mean, mm | Worst | Over {WRONG_MINIMUM} mm | Converged |\n| --- |" + " ---: |" * 5)


def vertex_table(body: smpl_jax.BodyModel, people: dict[str, np.ndarray], rng: np.random.Generator) -> None:
    indices = smpl_jax.subsample(body, 108)
    few = {name: values[:FEW] for name, values in people.items()}
    mesh = np.asarray(body(**people).vertices)
    exact = mesh[:, indices]

    def measure(name: str, targets: np.ndarray, true: np.ndarray = mesh, **options: object) -> None:
        fit = fit_vertices(body, targets, indices=indices, **options)
        row(name, fit, errors(fit.vertices, true[: len(targets)]))

    header("108 points; error of the whole mesh")
    noisy = with_noise(exact, rng)
    measure("13.5 mm of noise per axis", noisy)
    even = farthest_points(np.asarray(body.template), 108)
    fit = fit_vertices(body, with_noise(mesh[:, even], rng), indices=even.astype(indices.dtype))
    row("The same noise on 108 evenly spread points", fit, errors(fit.vertices, mesh))
    measure("Exact", exact)
    axes = Rotation.random(MANY * 7, rng=rng).apply([1, 0, 0]).reshape(MANY, 7, 3)
    strained = turned(people, COLLARS_SPINE_AND_WRISTS, axes * rng.uniform(0, np.radians(30), (MANY, 7, 1)))
    strained_mesh = np.asarray(body(**strained).vertices)
    measure("Exact; collars, spine and wrists turned up to 30°", strained_mesh[:, indices], strained_mesh)

    # Each of these has about the mean error of the plain noise.
    shifts = np.asarray(body.skinning_weights)[indices] @ rng.normal(0, NOISE, (FEW, 24, 3))
    swung = body(**turned(few, LIMB_JOINTS, rng.normal(0, np.radians(3), (FEW, len(LIMB_JOINTS), 3))))
    for name, moved in (("shifted", exact[:FEW] + shifts), ("swung", np.asarray(swung.vertices)[:, indices])):
        targets = with_noise(moved, rng, 0.005)
        measure(f"Limbs {name} (targets {errors(targets, exact[:FEW]).mean():.0f} mm off)", targets)
        measure(f"Limbs {name}, `adam`", targets, solver="adam")
    measure("13.5 mm of noise, `adam`", noisy[:FEW], solver="adam")
    measure('13.5 mm of noise, `Adam(wrist_term="wrists")`', noisy[:FEW], solver=Adam(wrist_term="wrists"))
    measure("Exact, `adam`", exact[:FEW], solver="adam")
    measure("13.5 mm of noise, `robust=True`", noisy[:FEW], robust=True)
    outliers = noisy[:FEW] + (rng.random((FEW, 108, 1)) < 0.1) * rng.normal(0, 0.3, (FEW, 108, 3)).astype(np.float32)
    measure("A tenth of the points 0.3 m off per axis, `robust=True`", outliers, robust=True)


def joint_table(body: smpl_jax.BodyModel, people: dict[str, np.ndarray], rng: np.random.Generator) -> None:
    true = body(**{name: values[:FEW] for name, values in people.items()})
    joints, coco = np.asarray(true.joints), np.asarray(body.keypoints(true, "coco"))
    header("Joints and keypoints; error of the points named")
    fit = fit_joints(body, joints)
    row("24 exact joints", fit, errors(fit.joints, joints))
    fit = fit_joints(body, with_noise(joints, rng))
    row("24 joints with 13.5 mm of noise per axis", fit, errors(fit.joints, joints))
    fit = fit_keypoints(body, jax.vmap(two_views)(joints), two_views, near=np.zeros(3), skeleton=None)
    row("24 exact joints in two views", fit, errors(fit.joints, joints))
    pixels = np.asarray(jax.vmap(two_views)(coco))
    for name, targets in (
        ("Exact COCO keypoints", pixels),
        ("COCO keypoints with 3 px of noise", with_noise(pixels, rng, 3)),
    ):
        fit = fit_keypoints(body, targets, two_views, near=np.zeros(3))
        keypoints = body.keypoints(body(**fit.params), "coco")
        row(f"{name} in two views: those 17", fit, errors(keypoints, coco))
        row(f"{name} in two views: the 24 joints", fit, errors(fit.joints, joints))
        row(f"{name} in two views: without hands and toes", fit, errors(fit.joints[:, INNER], joints[:, INNER]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", help="folder with index.csv and the BVH archives")
    parser.add_argument("--table", choices=("vertices", "joints"), help="print only this table")
    arguments = parser.parse_args()
    body = smpl_jax.load("open")
    rng = np.random.default_rng(0)
    people = draw_people(read_collection(arguments.mocap, "held_out").draw(rng, MANY), rng)
    for name, table in (("vertices", vertex_table), ("joints", joint_table)):
        if arguments.table in (None, name):
            table(body, people, np.random.default_rng(1))


if __name__ == "__main__":
    main()
