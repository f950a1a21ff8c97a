"""Tests share array shapes where they can, since each new shape is a compilation."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

import smpl_jax
from hmr_core.data.poses import PosePrior
from smpl_jax import families
from smpl_jax.errors import InputError
from smpl_jax.fitting import Adam, GaussianPrior, convert, fit_joints, fit_keypoints, fit_vertices
from smpl_jax.fitting.jacobian import points_and_jacobian
from smpl_jax.fitting.staging import compiled
from smpl_jax.fitting.start import _best_rotations
from smpl_jax.fitting.unknowns import Estimate, Unknowns
from tests.bodies import load_seeded, random_params

ROWS = 16
INDICES = np.arange(0, 6890, 64)
ONES = np.ones((ROWS, len(INDICES)), np.float32)
CAMERAS = Rotation.from_euler("y", [[0], [90]], degrees=True).as_matrix()


def people(rows=ROWS):
    rng = np.random.default_rng(0)
    return {
        "betas": rng.normal(size=(rows, 10)),
        "global_orient": Rotation.random(rows, rng).as_rotvec(),
        "body_pose": np.stack([PosePrior.load("held_out").sample(rng)[1:] for _ in range(rows)]),
        "transl": rng.uniform(-0.5, 0.5, (rows, 3)),
    }


def noisy(points, deviation=0.0135):
    return np.asarray(points) + np.random.default_rng(1).normal(0, deviation, points.shape)


def millimetres(found, true):
    return 1000 * np.linalg.norm(found - true, axis=-1).mean(axis=-1)


def project(cameras, points):
    seen = points[None] @ cameras.mT + np.array([[[0, 0, 4.0]]])
    return 1000 * seen[..., :2] / seen[..., 2:]


def fit_points(body, targets, weights=ONES, **options):
    return fit_vertices(body, np.float32(targets), indices=INDICES, weights=weights, **options)


@pytest.fixture
def quick_compilation():
    """For large programs that run on little data, where optimising the machine code takes longer than it saves."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def test_exact_points_give_back_the_body_even_in_poses_that_the_prior_dislikes(either_body):
    params = people()
    params["body_pose"][:, [2, 5, 8, 12, 13, 19, 20]] += np.random.default_rng(0).uniform(-0.3, 0.3, (ROWS, 7, 3))
    mesh = either_body(**params).vertices
    fit = fit_points(either_body, mesh[:, INDICES])
    assert fit.converged.all()
    assert millimetres(fit.vertices, mesh).max() < 1
    np.testing.assert_allclose(either_body(**fit.params).vertices, fit.vertices, atol=1e-5)


def test_noise_is_halved_and_reported(either_body):
    mesh = either_body(**people()).vertices
    targets = noisy(mesh[:, INDICES])
    fit = fit_points(either_body, targets)
    assert millimetres(fit.vertices, mesh).mean() < 0.55 * millimetres(targets, mesh[:, INDICES]).mean()
    np.testing.assert_allclose(1000 * fit.residual, millimetres(fit.vertices[:, INDICES], targets), rtol=1e-3)


def test_bad_targets_spoil_only_their_own_row(open_body):
    mesh = open_body(**people()).vertices
    targets, weights = np.array(mesh[:, INDICES]), ONES.copy()
    clean = fit_points(open_body, targets)
    targets[0], weights[1], targets[2, ::5, 0], weights[3, 2:] = np.nan, 0, np.inf, 0
    targets[4, ::5], weights[4, ::5] = 1e6, 0
    fit = fit_points(open_body, targets, weights)
    np.testing.assert_array_equal(fit.converged[:5], [False, False, True, False, True])
    assert np.isnan(fit.residual[:2]).all()
    assert np.isfinite(fit.vertices).all()
    assert millimetres(fit.vertices, mesh)[np.array([2, 4])].max() < 1
    np.testing.assert_array_equal(fit.vertices[5:], clean.vertices[5:])


def test_a_large_batch_equals_small_ones(open_body):
    targets = noisy(open_body(**people()).vertices[:, INDICES])
    small, large = fit_points(open_body, targets), fit_points(open_body, np.tile(targets, (32, 1, 1)), 1.0)
    for one, many in zip(jax.tree.leaves(small), jax.tree.leaves(large), strict=True):
        np.testing.assert_allclose(many, np.concatenate([one] * 32), atol=1e-3)


def test_a_remembered_selection_follows_indices_that_change_in_place(open_body):
    mesh, indices = np.asarray(open_body(**people()).vertices), INDICES.copy()
    for _ in range(2):
        fit = fit_vertices(open_body, mesh[:, indices], indices=indices, weights=ONES)
        assert millimetres(fit.vertices, mesh).max() < 1
        indices += 7


def test_tracing_leaves_nothing_behind_in_a_fit_or_a_selection(open_body):
    mesh, indices = np.asarray(open_body(**people()).vertices), INDICES + 1

    def fit():
        return fit_vertices(open_body, mesh[:, indices], indices=indices, weights=ONES)

    traced, direct = jax.eval_shape(fit), fit()
    assert traced.vertices.shape == jax.eval_shape(lambda: direct.vertices).shape == mesh.shape
    first = jax.tree.map(lambda leaf: leaf[0], direct)
    assert millimetres(first.vertices, mesh[0]) < 1


def test_one_heavy_weight_does_not_silence_the_rest_and_zeros_are_nobody(open_body):
    mesh = open_body(**people()).vertices
    targets, weights = np.array(mesh[:, INDICES]), ONES.copy()
    weights[:, 0] = np.logspace(1, 8, ROWS)
    targets[0] = 0
    fit = fit_points(open_body, targets, weights)
    assert millimetres(fit.vertices, mesh)[1:].max() < 1
    assert fit.converged.tolist() == [False] + [True] * (ROWS - 1)
    assert np.isnan(fit.residual[0])


def test_weights_are_relative_and_pull_the_fit(open_body):
    mesh = open_body(**people()).vertices
    targets, weights = noisy(mesh[:, INDICES], 0.002), ONES.copy()
    targets[:, ::2], weights[:, ::2] = noisy(mesh[:, INDICES], 0.04)[:, ::2], 1 / 400
    plain, weighted, scaled = (fit_points(open_body, targets, w).vertices for w in (ONES, weights, 50 * weights))
    assert millimetres(weighted, mesh).mean() < 0.3 * millimetres(plain, mesh).mean()
    assert millimetres(weighted, scaled).max() < 0.1


def test_joints_are_met_and_an_outlier_is_discounted(either_body):
    joints = np.asarray(either_body(**people()).joints)
    assert millimetres(fit_joints(either_body, joints).joints, joints).max() < 3
    targets = joints.copy()
    targets[:, 6] += 0.5
    assert np.median(millimetres(fit_joints(either_body, targets).joints, joints)) < 3


def test_keypoints_are_met_in_two_views_and_in_one(open_body):
    keypoints = open_body.keypoints(open_body(**people()), "coco")
    pixels = jax.vmap(project, (None, 0))(CAMERAS, keypoints)
    both, first = (
        fit_keypoints(open_body, pixels, Partial(project, CAMERAS), near=[0, 1, 1], weights=np.float32(weights))
        for weights in ([[1], [1]], [[1], [0]])
    )
    assert millimetres(open_body.keypoints(open_body(**both.params), "coco"), keypoints).max() < 1
    assert np.median(first.residual) < 5
    assert np.median(millimetres(first.joints - first.joints[:, :1], both.joints - both.joints[:, :1])) < 120


def test_a_known_shape_is_kept(open_body):
    betas = people()["betas"][0]
    true = open_body(**people() | {"betas": betas})
    right, wrong = (fit_points(open_body, true.vertices[:, INDICES], betas=shape) for shape in (betas, -betas))
    assert millimetres(right.vertices, true.vertices).max() < 1
    np.testing.assert_array_equal(wrong.params.betas, np.tile(np.float32(-betas), (ROWS, 1)))
    np.testing.assert_allclose(wrong.joints, open_body(**wrong.params).joints, atol=1e-5)
    assert wrong.residual.min() > 0.005
    with pytest.raises(InputError, match="one shape for all rows"):
        fit_points(open_body, true.vertices[:, INDICES], betas=people()["betas"])


@pytest.mark.parametrize("start", [{}, {"near": [0, 0, 0], "triangulated": np.zeros((17, 3))}, {"triangulated": [0]}])
def test_a_keypoint_fit_needs_one_place_to_start(open_body, start):
    with pytest.raises(InputError, match="triangulated"):
        fit_keypoints(open_body, np.zeros((2, 17, 2)), Partial(project, CAMERAS), **start)


@pytest.fixture(scope="module")
def turning_mesh(open_body):
    """One person who changes pose slowly while turning through half a turn, where axis-angles jump."""
    params, time = people(2), np.linspace(0, 1, ROWS)[:, None]
    pose = params["body_pose"].reshape(2, 69)
    return open_body(
        betas=params["betas"][0],
        global_orient=(3 + 0.3 * time) * [0, 1, 0],
        body_pose=pose[0] + 0.2 * time * (pose[1] - pose[0]),
        transl=0.1 * time * [1, 0, 0],
    ).vertices


@pytest.mark.usefixtures("quick_compilation")
def test_a_sequence_shares_its_shape_and_smoothing_bridges_a_gap(open_body, turning_mesh):
    targets = noisy(turning_mesh[:, INDICES])
    alone = fit_points(open_body, targets)
    shared = fit_points(open_body, targets, sequence=True)
    targets[7] = np.nan
    smooth = fit_points(open_body, targets, sequence=True, smoothing=30.0)
    assert not np.ptp(shared.params.betas, axis=0).any()
    errors = [millimetres(fit.vertices, turning_mesh) for fit in (alone, shared, smooth)]
    assert errors[0].mean() > errors[1].mean() > 1.3 * errors[2].mean()
    assert errors[2][7] < 15
    np.testing.assert_array_equal(smooth.converged, np.arange(ROWS) != 7)


@pytest.mark.usefixtures("quick_compilation")
def test_adam_fits_and_keeps_a_bad_row_apart(open_body):
    mesh = open_body(**people(4)).vertices
    targets = noisy(mesh[:, INDICES])
    targets[0] = np.nan
    fit = fit_points(open_body, targets, 1.0, solver="adam")
    assert millimetres(fit.vertices, mesh)[1:].max() < 20
    np.testing.assert_array_equal(fit.converged, [False, True, True, True])


@pytest.mark.usefixtures("quick_compilation")
def test_adam_fits_a_sequence_of_keypoints_with_its_wrists_held(open_body, turning_mesh):
    truth = smpl_jax.BodyOutput(turning_mesh[:3], np.zeros((3, 24, 3)))
    pixels = jax.vmap(project, (None, 0))(CAMERAS, open_body.keypoints(truth, "coco"))
    options = {"sequence": True, "smoothing": 10.0, "solver": Adam(wrist_term="wrists")}
    fit = fit_keypoints(open_body, pixels, Partial(project, CAMERAS), near=[0, 0, 0], **options)
    assert fit.residual.max() < 5
    assert not np.ptp(fit.params.betas, axis=0).any()
    assert np.abs(fit.params.body_pose[:, 57:63]).max() < 0.05


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize(
    "options", [{}, {"robust": True, "sequence": True, "smoothing": 1.0}], ids=["rows", "sequence"]
)
def test_the_implicit_gradient_matches_finite_differences(options):
    with jax.enable_x64():
        body, rng = smpl_jax.load("open").subset(INDICES), np.random.default_rng(2)
        targets = noisy(body(**people(1) | {"transl": np.eye(3) / 50}).vertices)
        targets[0] = np.nan
        probe, direction = rng.normal(size=(2, *targets.shape))

        @compiled
        @jax.value_and_grad
        def score(targets, body):
            return (fit_vertices(body, targets, **options).vertices * probe).sum()

        gradient = score(targets, body)[1]
        ahead, behind = (score(targets + step * direction, body)[0] for step in (1e-5, -1e-5))
        np.testing.assert_allclose(np.sum(gradient * direction), (ahead - behind) / 2e-5, rtol=1e-3)
        assert not gradient[0].any()


@pytest.mark.parametrize("family", [families.SMPLX, families.MANO], ids=str)
@pytest.mark.usefixtures("quick_compilation")
def test_the_analytic_jacobian_matches_autodiff(tmp_path, family):
    unknowns = Unknowns(load_seeded(tmp_path, family).rig)
    vector = np.random.default_rng(0).normal(0, 0.5, unknowns.size).astype(np.float32)
    vector[unknowns.slices["global_orient"]] = 0
    base = np.float32(Rotation.from_rotvec([1, 2, 0]).as_matrix())
    _, jacobian = compiled(points_and_jacobian)(unknowns, Estimate(vector, base))
    expected = compiled(jax.jacfwd(lambda vector: unknowns.points(Estimate(vector, base))))(vector)
    np.testing.assert_allclose(jacobian, expected.T, atol=2e-5)


def test_the_prior_is_a_mixture_with_the_right_gradient(open_body):
    prior, unknowns = GaussianPrior.shipped(), Unknowns(open_body.rig)
    means, precisions, peaks = (np.float64(leaf) for leaf in jax.tree.leaves(prior))
    vector = np.zeros(unknowns.size, np.float32)
    vector[:10], vector[16:79], vector[79:] = 0.5, means.mean(axis=0), 0.05
    offsets = vector[None, 16:79] - means
    mixture = logsumexp(peaks - np.einsum("ki,kij,kj->k", offsets, precisions, offsets) / 2)
    energy, gradient, _ = compiled(prior.expand)(unknowns, vector)
    np.testing.assert_allclose(energy, (10 * 0.5**2 + 6) / 2 - mixture, rtol=1e-4)
    expected = compiled(jax.grad(lambda vector: prior.expand(unknowns, vector)[0]))(vector)
    np.testing.assert_allclose(gradient, expected, atol=1e-3)


def test_rigid_alignment_matches_scipy_even_for_mirrored_or_flat_points():
    sources = np.random.default_rng(0).normal(size=(ROWS, 20, 3)) * [[[1, 0.4, 0.2]]]
    sources[0, :, 2] = 0
    targets = noisy(sources @ Rotation.random(ROWS, 0).as_matrix(), 0.1)
    targets[1] *= -1
    expected = [Rotation.align_vectors(*pair)[0].as_matrix() for pair in zip(targets, sources, strict=True)]
    np.testing.assert_allclose(compiled(_best_rotations)(sources.mT @ targets), expected, atol=1e-3)


@pytest.mark.usefixtures("quick_compilation")
def test_one_topology_converts_by_vertices_hands_included(tmp_path):
    source, target = (load_seeded(tmp_path, families.MANO, num_pca_comps=count) for count in (4, 6))
    params = {name: 0.5 * values for name, values in random_params(source).items()}
    fit = convert(source, params, target)
    assert millimetres(target(**fit.params).vertices, source(**params).vertices) < 0.5


@pytest.mark.usefixtures("quick_compilation")
def test_other_bodies_convert_by_joints(open_body, stand_in_file):
    fit = convert(open_body, people(2), smpl_jax.load(stand_in_file))
    assert fit.converged.all()
    assert millimetres(fit.joints, open_body(**people(2)).joints).max() < 5


@pytest.mark.parametrize("solver", ["lm", "adam"])
def test_leading_axes_are_kept_even_when_empty(open_body, solver):
    fit = jax.eval_shape(lambda: fit_points(open_body, np.zeros((2, 0, len(INDICES), 3)), 1.0, solver=solver))
    assert (fit.vertices.shape, fit.params.body_pose.shape, fit.residual.shape) == ((2, 0, 6890, 3), (2, 0, 69), (2, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda targets: {"targets": 1000 * targets}, "metres"),
        (lambda targets: {"targets": 100 * targets}, "metres"),
        (lambda targets: {"targets": targets[:50]}, r"must end in \(108, 3\)"),
        (lambda _: {"indices": INDICES + 100}, "0 to 6889"),
        (lambda _: {"weights": np.ones(5)}, "weights has shape"),
        (lambda _: {"weights": -1.0}, "negative"),
        (lambda _: {"smoothing": 1.0}, "sequence=True"),
        (lambda _: {"sequence": True}, "time"),
        (lambda _: {"solver": "bfgs"}, "lm, adam"),
    ],
)
def test_bad_arguments_are_refused_by_name(open_body, change, message):
    targets = np.asarray(open_body.template)[INDICES]
    with pytest.raises(InputError, match=message):
        fit_vertices(open_body, **{"targets": targets, "indices": INDICES} | change(targets))


def test_a_projection_without_a_view_axis_is_refused(open_body):
    with pytest.raises(InputError, match="views"):
        fit_keypoints(open_body, np.zeros((17, 2)), lambda points: points[:, :2], near=[0, 0, 0])


def test_differentiating_adam_is_refused(open_body):
    with pytest.raises(InputError, match="default solver"):
        jax.grad(lambda t: fit_vertices(open_body, t, indices=INDICES, solver="adam").residual)(np.zeros((108, 3)))
