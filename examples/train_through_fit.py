"""Trains a correction to a point predictor by the error of the body that is fitted to its points.

python examples/train_through_fit.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import smpl_jax
from smpl_jax.fitting import fit_vertices

rng = np.random.default_rng(0)
body = smpl_jax.load("open")
indices = np.arange(0, body.num_vertices, 64)
optimiser = optax.adam(5e-3)


def loss(correction: jax.Array, body: smpl_jax.BodyModel, predicted: jax.Array, true_joints: jax.Array) -> jax.Array:
    """Only joints are labelled. The gradient reaches the points through the fit, without unrolling the solver."""
    fit = fit_vertices(body, predicted + correction, indices=indices)
    return jnp.linalg.norm(fit.joints - true_joints, axis=-1).mean()


# A predictor that places each point wrongly, in the same way every time.
bias = rng.normal(0, 0.03, (len(indices), 3))
correction = jnp.zeros((len(indices), 3))
state, loss_and_gradient = optimiser.init(correction), jax.jit(jax.value_and_grad(loss))
for step in range(31):
    people = body(betas=rng.normal(size=(4, 10)), body_pose=rng.normal(0, 0.1, (4, 69)))
    error, gradient = loss_and_gradient(correction, body, people.vertices[:, indices] + bias, people.joints)
    updates, state = optimiser.update(gradient, state)
    correction = optax.apply_updates(correction, updates)
    if step % 10 == 0:
        print(f"Step {step}: the fitted joints are {1000 * error:.1f} mm off.")
