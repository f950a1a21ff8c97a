"""The default solver's prior: a Gaussian over joint angles, with typical poses to start from."""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from smpl_jax.fitting.unknowns import Unknowns

FORMAT_VERSION = 1
SHIPPED_FILE = Path(__file__).parents[1] / "assets" / "pose_gaussian.npz"

# Standard deviations of what motion capture does not describe. Betas and expressions are in deviations already.
_SPREADS = {"betas": 1.0, "expression": 1.0, "body_pose": 0.1, "jaw_pose": 0.2, "leye_pose": 0.2, "reye_pose": 0.2}
_FINGER_SPREAD, _HAND_PCA_SPREAD = 0.5, 1.0
_FREE_SPREAD = 1e4  # Root and translation are free; this only keeps a row without targets solvable.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GaussianPrior:
    """A Gaussian over the axis-angles of joints 1 to 21, which SMPL, SMPL-H and SMPL-X share.

    Attributes:
        precision: The inverse covariance.
        prototypes: Typical poses. A fit starts from those that best match its targets.
    """

    mean: Float[Array, " 63"]
    precision: Float[Array, "63 63"]
    prototypes: Float[Array, "prototypes 63"]

    @staticmethod
    @functools.cache
    def shipped() -> "GaussianPrior":
        """Returns the prior fitted to CMU and ACCAD motion capture."""
        # The cache must hold concrete arrays even when the first call comes from inside `jit`.
        with np.load(SHIPPED_FILE) as file, jax.ensure_compile_time_eval():
            return GaussianPrior(*(jnp.asarray(file[name]) for name in ("mean", "precision", "prototypes")))

    def over(self, unknowns: Unknowns) -> tuple[Float[Array, " unknowns"], Float[Array, "unknowns unknowns"]]:
        """Returns the mean and precision of a body's whole vector of unknowns."""
        spreads = np.full(unknowns.size, _FREE_SPREAD)
        for name, span in unknowns.slices.items():
            if hand := unknowns.rig.hands.get(name):
                spreads[span] = _FINGER_SPREAD if hand.components is None else _HAND_PCA_SPREAD
            elif name.endswith("hand_pose"):
                spreads[span] = _FINGER_SPREAD
            elif name in _SPREADS:
                spreads[span] = _SPREADS[name]
        precision = jnp.asarray(np.diag(spreads**-2), unknowns.rig.basis.dtype)
        if "body_pose" not in unknowns.slices:
            return jnp.zeros_like(precision[0]), precision
        start = unknowns.slices["body_pose"].start
        joints = slice(start, start + len(self.mean))
        return unknowns.joined(body_pose=self.mean), precision.at[joints, joints].set(self.precision)

    def starting_vectors(self, unknowns: Unknowns) -> Float[Array, "prototypes unknowns"]:
        if "body_pose" not in unknowns.slices:
            return jnp.zeros((1, unknowns.size), unknowns.rig.basis.dtype)
        return unknowns.joined(body_pose=self.prototypes)
