"""The adversarial prior: HMR's discriminator (Kanazawa et al., 2018), in the form that BMP's authors gave it."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

_JOINT_FEATURES, _POSE_FEATURES, _SHAPE_FEATURES = 32, 1024, 5


class Discriminator(nn.Module):
    """Scores each of the 23 body joints, the whole pose and the shape: 1 is real, and 0 predicted."""

    @nn.compact
    def __call__(
        self, rotations: Float[Array, "*batch 23 3 3"], betas: Float[Array, "*batch 10"]
    ) -> Float[Array, "*batch 25"]:
        *batch, joints, _, _ = rotations.shape
        features = rotations.reshape(*batch, joints, 9)
        for index in range(2):  # with no activation, as released
            features = nn.Dense(_JOINT_FEATURES, name=f"joint{index}")(features)
        kernel = self.param("joint_kernel", nn.initializers.normal(_JOINT_FEATURES**-0.5), features.shape[-2:])
        each = (features * kernel).sum(-1) + self.param("joint_bias", nn.initializers.zeros, (joints,))

        pose = features.mT.reshape(*batch, -1)
        for index in range(2):
            pose = nn.relu(nn.Dense(_POSE_FEATURES, name=f"pose{index}")(pose))
        shape = nn.relu(nn.Dense(_SHAPE_FEATURES, name="shape0")(betas))
        return jnp.concatenate([each, nn.Dense(1, name="pose2")(pose), nn.Dense(1, name="shape1")(shape)], -1)
