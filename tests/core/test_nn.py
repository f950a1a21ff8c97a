"""The fast layers against XLA's own convolutions, NumPy and Flax's norms."""

import os
import platform
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hmr_core.nn.compiling import jit_network, onednn_convolves_bfloat16
from hmr_core.nn.convolution import Kernel, convolve, convolve_maps, transform_ahead
from hmr_core.nn.initialisers import uniform
from hmr_core.nn.layers import ConvNorm, prepare_layers
from hmr_core.nn.maps import join_maps, split_maps
from hmr_core.nn.norms import group_norm
from hmr_core.nn.resnet import Block
from hmr_core.nn.sparse import SparseMatrix, mix
from tests.gradients import assert_same_values_and_gradients, normal


def reference(x, weights, stride, padding):
    return jax.lax.conv_general_dilated(
        x, weights, (stride, stride), [(padding, padding)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@pytest.mark.parametrize(
    ("shape", "size", "outputs", "stride", "padding"),
    [
        pytest.param((3, 13, 18, 10), 3, 12, 1, 1, id="winograd"),
        pytest.param((1, 5, 3, 8), 3, 8, 1, 1, id="too few tiles"),
        pytest.param((2, 6, 5, 8), 3, 2, 1, 1, id="few outputs"),
        pytest.param((2, 9, 8, 8), 3, 16, 2, 1, id="strided"),
        pytest.param((2, 9, 6, 8), 3, 8, 3, 0, id="blocks"),
        pytest.param((2, 5, 4, 8), 1, 9, 1, 0, id="pointwise"),
        pytest.param((2, 5, 4, 8), 1, 9, 2, 0, id="strided pointwise"),
        pytest.param((2, 12, 9, 3), 4, 8, 4, 0, id="patch stem"),
        pytest.param((2, 12, 9, 3), 7, 8, 2, 3, id="standard stem"),
    ],
)
def test_every_form_equals_the_plain_convolution(shape, size, outputs, stride, padding):
    assert_same_values_and_gradients(
        lambda x, weights: convolve(x, Kernel(weights), stride),
        lambda x, weights: reference(x, weights, stride, padding),
        normal(*shape),
        normal(size, size, shape[-1], outputs),
    )


@pytest.mark.parametrize(("batch", "outputs"), [(4, 8), (1, 8), (2, 1)])
def test_joined_maps_do_not_leak_into_each_other(batch, outputs):
    sizes = ((9, 6), (4, 4), (1, 2))
    assert_same_values_and_gradients(
        lambda cells, weights: convolve_maps(cells, Kernel(weights), sizes),
        lambda cells, weights: join_maps([reference(x, weights, 1, 1) for x in split_maps(cells, sizes)]),
        normal(batch, 72, 8),
        normal(3, 3, 8, outputs),
    )


def test_a_kernel_transformed_ahead_gives_the_same_outputs():
    x, weights = normal(1, 6, 7, 8), normal(3, 3, 8, 8)
    actual = convolve(x, Kernel(weights, transform_ahead(weights)))
    np.testing.assert_allclose(actual, reference(x, weights, 1, 1), atol=3e-4)


def test_mixing_is_a_matrix_product():
    matrix = normal(6, 5) * (normal(5, 6).T > 0)
    matrix[2] = 0
    sparse = SparseMatrix(matrix)
    assert_same_values_and_gradients(
        lambda x: mix(x, sparse, 2), lambda x: jnp.einsum("ij,abjc->abic", matrix, x), normal(2, 3, 5, 4)
    )


def test_group_norm_equals_flaxs_on_each_map():
    sizes = ((3, 4), (2, 2))

    def expected(cells, scale, bias):
        norm, variables = nn.GroupNorm(3, epsilon=1e-5), {"params": {"scale": scale, "bias": bias}}
        return join_maps([norm.apply(variables, x) for x in split_maps(cells, sizes)])

    arguments = normal(2, 16, 12) + 1, normal(12), normal(12)[::-1]
    assert_same_values_and_gradients(lambda *a: group_norm(*a, sizes, 3), expected, *arguments)


def test_live_batch_norm_equals_flaxs():
    x, weights = normal(3, 4, 5, 8) + 1, normal(1, 1, 8, 6)
    params, stats = {"scale": normal(6), "bias": normal(6)[::-1]}, {"mean": normal(6), "var": normal(6) ** 2}

    def actual(x):
        variables = {"params": {"kernel": weights, **params}, "batch_stats": stats}
        return ConvNorm(6, 1, live=True).apply(variables, x, mutable=["batch_stats"])

    def expected(x):
        norm = nn.BatchNorm(use_running_average=False, momentum=0.9)
        return norm.apply({"params": params, "batch_stats": stats}, x @ weights[0, 0], mutable=["batch_stats"])

    assert_same_values_and_gradients(lambda x: actual(x)[0], lambda x: expected(x)[0], x)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), *jax.jit(lambda: (actual(x)[1], expected(x)[1]))()
    )


def test_a_network_with_compiler_options_runs_alone_and_within_transformations():
    product, a, b = jit_network(jnp.matmul), normal(2, 20, 30), normal(30, 10)
    for function in (product, jax.jit(product), jax.vmap(product, (0, None))):
        np.testing.assert_allclose(function(a, b), a @ b, atol=1e-4)


@pytest.mark.parametrize(("shape", "stride"), [((2, 13, 9, 16), 1), ((1, 13, 12, 8), 2), ((1, 6, 5, 7, 8), 1)])
def test_a_block_prepared_for_bfloat16_comes_near_float32(shape, stride):
    block, x = Block(16, stride), normal(*shape)
    variables = jax.tree.map(lambda leaf: leaf * 1.5 + 0.02, jax.jit(block.init)(jax.random.key(0), x))
    expected = jax.jit(block.apply)(variables, x)
    apply = jit_network(lambda prepared, x: block.apply(prepared, x.astype(jnp.bfloat16)))
    found = apply(prepare_layers(variables, "bfloat16"), x)
    assert found.dtype == jnp.bfloat16
    assert np.linalg.norm(np.float32(found) - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity") or os.cpu_count() < 2, reason="needs a choice of cores")
def test_a_program_cached_on_one_core_does_not_abort_onednn_on_more(tmp_path):
    if not onednn_convolves_bfloat16():
        pytest.skip("oneDNN has no bfloat16 convolutions on this CPU or with this JAX")
    program = """
import os, sys
cores = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, cores[:int(sys.argv[1])])
import jax, jax.numpy as jnp
jax.devices()
os.sched_setaffinity(0, cores)  # XLA's threads are made by now, so this must not count
from hmr_core.nn.compiling import jit_network
from hmr_core.nn.convolution import Kernel, convolve
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
x, weights = jnp.ones((1, 32, 32, 32, 32), "bfloat16"), jnp.ones((3, 3, 3, 32, 32), "bfloat16")
print(int(jit_network(convolve.__wrapped__)(x, Kernel(weights, for_onednn=()))[0, 5, 5, 5, 0]))
"""
    for cores in "12":
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", program, cores], env=environment).split() == [b"864"]


def test_initial_weights_look_independent():
    draw = jax.jit(lambda seed: uniform(0.5)(jax.random.key(seed), (256, 256)))
    first, second = np.asarray(draw(0)), np.asarray(draw(1))
    assert abs(first.mean()) < 0.01
    assert first.std() == pytest.approx(0.5, rel=0.01)
    for other in (second, np.roll(second, 1), np.roll(first, 1), np.roll(first, 1, axis=0)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    # The largest singular value of a square matrix of independent entries is twice their deviation times √n.
    assert np.linalg.norm(first, 2) == pytest.approx(16, rel=0.05)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_kept_memory_is_reused_by_other_threads_without_faults():
    program = """
import resource, threading
from hmr_core.nn.allocator import keep_freed_memory
keep_freed_memory()
def fill():
    b"x" * 100_000_000
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 100_000_000
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
threading.Thread(target=fill).start()
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment)) < 40
