"""Comparing a fast form with a plain one."""

import jax
import numpy as np


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_same_values_and_gradients(function, expected_function, *arguments):
    def values_and_gradients(function, *arguments):
        output, pull_back = jax.vjp(function, *arguments)
        return output, *pull_back(normal(*output.shape))

    both = jax.jit(lambda *arguments: [values_and_gradients(f, *arguments) for f in (function, expected_function)])
    for actual, expected in zip(*both(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max(), equal_nan=False)
