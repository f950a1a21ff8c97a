"""The accelerator against the CPU. `pytest tests/gpu -rP` prints the differences.

Geometry must agree at JAX's default settings. Networks may round to TF32 there, so they are also run without that.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import bmp_jax
import smpl_jax
from benchmarks.fitting_cases import draw_people, errors, with_noise
from benchmarks.versus.tasks import batch_of, paper_task, random_variables
from hmr_core.data.poses import PosePrior
from hmr_core.geometry.camera import project
from hmr_core.nn.compute import Compute
from hmr_core.training.step import build_step, new_state
from hmr_core.weights import FILE_NAME, Weights
from lmt_jax.network import Network, prepare
from lmt_jax.visibility import visibility
from smpl_jax.fitting import fit_keypoints, fit_vertices
from tests.devices.tiny import task_of

SETTINGS = {"exact": ("highest", "float32"), "default": (None, "float32"), "bfloat16": (None, "bfloat16")}
TOLERANCES = {"exact": 2e-4, "default": 1e-2, "bfloat16": 8e-2}


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    return draw_people(PosePrior.load("held_out").draw(rng, 8), rng)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize("products", [None, "highest"])
@pytest.mark.parametrize("name", ["lmt:demo", "bmp:demo"])
def test_a_training_step_of_each_demo(agree, name, products):
    task = task_of(name, {"optimiser.warmup_steps": 0})
    variables, batch = random_variables(task), batch_of(task, 4)
    groups, constants = task.groups(variables["params"]), jax.device_get(task.constants)

    def step():
        placement = NamedSharding(Mesh([jax.default_device.value], ("data",)), PartitionSpec())
        state = jax.jit(lambda variables: new_state(variables, groups))(jax.tree.map(np.copy, variables))
        state, metrics = build_step(task, groups, placement)(state, constants, batch, np.int32(1))
        assert not state.halted
        return metrics | {"update": flat(state.variables["params"]) - flat(variables["params"])}

    # A first update scales even the faintest gradients up to full size, and their rounding with them.
    assert agree(step, 5e-3 if products else 5e-2, products, update=0.1 if products else 0.4)["update"].any()


def test_the_body_layer_and_its_gradient(agree, people):
    def pose():
        body = smpl_jax.load("open")
        gradient = jax.jit(jax.grad(lambda people, body: jnp.sin(body(**people).vertices).sum()))(people, body)
        posed = body(**people)
        return vars(posed) | {"coco": body.keypoints(posed, "coco")} | {f"d {k}": v for k, v in gradient.items()}

    agree(pose, 2e-5)


@pytest.mark.parametrize(("solver", "tolerance"), [("lm", 2e-3), ("adam", 5e-2)])
def test_fit_vertices(agree, open_body, people, solver, tolerance):
    indices, true = smpl_jax.subsample(open_body, 108), np.asarray(open_body(**people).vertices)
    targets = with_noise(true[:, indices], np.random.default_rng(0))

    def fit():
        found = fit_vertices(smpl_jax.load("open"), targets, indices=indices, solver=solver)
        return {"vertices": found.vertices, "residual": found.residual}

    assert np.median(errors(agree(fit, tolerance)["vertices"], true)) < 20


def in_three_cameras(points):
    seen = jnp.stack([jnp.roll(points, axis, -1) for axis in range(3)]) + np.float32([0, 0, 4])
    return project(seen, np.float32([[1000, 0, 500], [0, 1000, 500], [0, 0, 1]]))


def test_fit_keypoints(agree, open_body, people):
    posed = open_body(**people)
    pixels = np.asarray(jax.vmap(in_three_cameras)(open_body.keypoints(posed, "coco")))
    pixels = with_noise(pixels, np.random.default_rng(0), 1.0)

    def fit():
        found = fit_keypoints(smpl_jax.load("open"), pixels, in_three_cameras, near=[0, 0, 0])
        return {"joints": found.joints, "residual": found.residual}

    assert np.median(errors(agree(fit, 1e-2)["joints"], posed.joints)) < 40


@pytest.fixture
def load_bmp(agree, tmp_path):
    task = paper_task("bmp", "toy", {"decode.max_people": 500})
    Weights(random_variables(task), task.provenance, 0).save(tmp_path / FILE_NAME)
    return functools.partial(bmp_jax.load, tmp_path, threshold=0.2)


@pytest.mark.parametrize("setting", SETTINGS)
def test_bmps_maps(agree, load_bmp, setting):
    products, precision = SETTINGS[setting]
    inputs = np.random.default_rng(0).standard_normal((2, 128, 192, 3), np.float32)

    def maps():
        person, mesh = load_bmp(precision=precision).maps(inputs)
        return {"finest": person[0], "person": flat(person), "mesh": flat([m - m.mean((0, 1, 2)) for m in mesh])}

    agree(maps, TOLERANCES[setting], products)


@pytest.mark.parametrize("setting", ["exact", "default"])
def test_a_whole_prediction_of_bmp(agree, load_bmp, setting):
    image = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)

    def predict():
        people = load_bmp()(image)
        assert len(people) > 5
        # Random weights see a crowd, among whom only the best are far enough apart in score to keep their order.
        return {name: getattr(people, name)[:2] for name in ("score", "vertices", "body_pose", "keypoints2d")}

    assert -np.diff(agree(predict, TOLERANCES[setting], SETTINGS[setting][0])["score"]) > 1e-3


@pytest.mark.parametrize("setting", SETTINGS)
def test_lmts_points(agree, setting):
    (products, precision), task = SETTINGS[setting], paper_task("lmt", "toy", {"model.network.mask_views": True})
    network, variables = Network(task.config.model.network, Compute(precision)), random_variables(task)
    batch, seen = batch_of(task, 2), np.random.default_rng(0).choice(np.float32([-1, 1]), (2, 4, 108))

    def both(network, batch):
        points = network.points(network.features(batch.crops), seen, batch.projections, batch.present)
        return {"points": points, "heatmaps": network.keypoints(batch.crops).heatmaps}

    run = jax.jit(functools.partial(network.apply, method=both))
    assert agree(lambda: run(prepare(variables), batch), TOLERANCES[setting], products)["points"].std() > 0.01


def test_lmts_visibility(agree, open_body, people):
    meshes, indices = np.asarray(open_body(**people).vertices) + np.float32([0, 0, 4]), np.arange(108) * 60
    # One ray in these 864 that grazes an edge and falls the other way makes a difference of 0.07.
    seen = agree(lambda: {"seen": jax.jit(visibility)(meshes, smpl_jax.load("open"), indices)}, 0.1)["seen"]
    assert 0.2 < (seen > 0).mean() < 0.8
