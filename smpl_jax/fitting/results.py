"""What a fit returns."""

import dataclasses
from collections.abc import Iterator, Mapping

import jax
from jax import Array
from jaxtyping import Bool, Float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BodyParams(Mapping[str, Array]):
    """A body's keyword arguments, so that `body(**params)` poses it. Those that its family lacks are None.

    Poses are flat axis-angles. Hands follow the body as it was loaded: PCA coefficients or offsets from the mean.
    """

    betas: Float[Array, "*batch betas"]
    global_orient: Float[Array, "*batch 3"]
    transl: Float[Array, "*batch 3"]
    body_pose: Float[Array, "*batch body_pose"] | None = None
    expression: Float[Array, "*batch expressions"] | None = None
    jaw_pose: Float[Array, "*batch 3"] | None = None
    leye_pose: Float[Array, "*batch 3"] | None = None
    reye_pose: Float[Array, "*batch 3"] | None = None
    left_hand_pose: Float[Array, "*batch hand_pose"] | None = None
    right_hand_pose: Float[Array, "*batch hand_pose"] | None = None
    hand_pose: Float[Array, "*batch hand_pose"] | None = None

    def __getitem__(self, name: str) -> Array:
        if vars(self).get(name) is None:
            raise KeyError(name)
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in vars(self).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """A fitted body.

    Attributes:
        vertices: The whole mesh of `params`, whichever points were fitted.
        joints: Its kinematic joints.
        residual: The weighted mean distance to the targets, in their unit. NaN for a row without targets.
        converged: Whether the solver came to rest, on at least three targets. It may still rest in a wrong minimum,
            which the residual shows.
    """

    params: BodyParams
    vertices: Float[Array, "*batch vertices 3"]
    joints: Float[Array, "*batch joints 3"]
    residual: Float[Array, "*batch"]
    converged: Bool[Array, "*batch"]
