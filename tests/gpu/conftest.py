import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # xdist's workers share the GPU


@pytest.fixture
def agree():
    """Runs a function on the CPU and on the accelerator, and compares the named arrays that it returns.

    Each tolerance is on the difference's norm over the CPU's. With `JAX_NUM_CPU_DEVICES=2`, a second CPU device stands
    in for the accelerator, which checks only the tests themselves.
    """
    cpu, accelerator = jax.devices("cpu")[0], jax.devices()[-1]
    if accelerator == cpu:
        pytest.skip("needs a GPU")

    def agree(function, tolerance, products=None, **tolerances):
        def on(device):
            with jax.default_device(device), jax.default_matmul_precision(products):
                results = function()
            assert all(value.devices() == {device} for value in results.values() if isinstance(value, jax.Array))
            return {name: np.asarray(value, np.float64) for name, value in results.items()}

        with ThreadPoolExecutor(2) as pool:  # so that both compile at once
            expected, found = pool.map(on, (cpu, accelerator))
        too_far = []
        for name, wanted in expected.items():
            assert found[name].shape == wanted.shape, name
            error, allowed = (found[name] - wanted).ravel(), tolerances.get(name, tolerance)
            share = np.linalg.norm(error) / max(np.linalg.norm(wanted.ravel()), 1e-12)
            print(f"{name}: {share:.1e} of its norm (allowed: {allowed:.0e}), at most {np.abs(error).max():.1e}")
            too_far += [name] * (not share <= allowed)
        assert not too_far
        return expected

    return agree
