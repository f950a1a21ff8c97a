"""What a fit returns."""

import dataclasses
from collections.abc import Iterator, Mapping

import jax
from jax import Array
from jaxtyping import Bool, Float

from smpl_jax.fitting.staging import is_direct
from smpl_jax.posing import PointModel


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


@dataclasses.dataclass(eq=False)
class Fit:
    """A fitted body, and a pytree of its five results.

    Attributes:
        joints: The kinematic joints of `params`.
        residual: The weighted mean distance to the targets, in their unit. NaN for a row without targets.
        converged: Whether the solver came to rest, on at least three targets. It may still rest in a wrong minimum,
            which the residual shows.
    """

    params: BodyParams
    joints: Float[Array, "*batch joints 3"]
    residual: Float[Array, "*batch"]
    converged: Bool[Array, "*batch"]
    _mesh: Array | PointModel = dataclasses.field(repr=False)

    @property
    def vertices(self) -> Float[Array, "*batch vertices 3"]:
        """The whole mesh of `params`, whichever points were fitted. It is posed when first read."""
        if not isinstance(self._mesh, PointModel):
            return self._mesh
        vertices = self._mesh(**self.params).vertices  # type: ignore[arg-type]
        if is_direct():
            self._mesh = vertices
        return vertices


# The mesh is a leaf and the body is not, since `jit` would copy the body and `vmap` would repeat it.
_FIELDS = ("params", "joints", "residual", "converged", "vertices")
jax.tree_util.register_pytree_with_keys(
    Fit,
    lambda fit: ([(jax.tree_util.GetAttrKey(name), getattr(fit, name)) for name in _FIELDS], None),
    lambda _, values: Fit(*values),
)
