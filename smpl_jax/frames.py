"""Moves a body's parameters between coordinate frames and conventions.

Parameters are a body's keywords, with rotations as axis-angles: a dict, or a fit's `params`. A body turns about its
shaped pelvis and not about the origin, so every change here also corrects `transl`.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from smpl_jax import arguments, families
from smpl_jax.errors import InputError
from smpl_jax.posing import PointModel
from smpl_jax.rig import exact
from smpl_jax.rotations import matrix_from_rotvec, rotvec_from_matrix

Params = Mapping[str, ArrayLike]


def transformed(
    body: PointModel,
    params: Params,
    rotation: Float[ArrayLike, "*#batch 3 3"],
    translation: Float[ArrayLike, "*#batch 3"],
) -> dict[str, ArrayLike]:
    """Returns the parameters of the same body after every point x has moved to `rotation @ x + translation`.

    Outside `jit`, a matrix that scales or reflects is refused.
    """
    change = arguments.as_arrays({"rotation": rotation, "translation": translation})
    moved = _transformed(body, arguments.as_arrays(params), **change)
    if not isinstance(change["rotation"], jax.core.Tracer):
        _check_proper(np.asarray(change["rotation"], float))
    return moved


def mirrored(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    """Returns the parameters of the mirror image in the plane x = 0, as far as the model itself is symmetric."""
    if body.family is families.MANO:
        raise InputError("A hand's mirror image is the other hand. Load the other MANO file to pose it.")
    return _mirrored(body, arguments.as_arrays(params))


def from_easymocap(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    """Converts from turning about the origin. Pass EasyMocap's `Rh` as `global_orient` and `Th` as `transl`."""
    return _with_pivot_moved(body, arguments.as_arrays(params), 1)


def to_easymocap(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    """Converts to turning about the origin: `global_orient` is then EasyMocap's `Rh`, and `transl` its `Th`."""
    return _with_pivot_moved(body, arguments.as_arrays(params), -1)


@jax.jit
def _transformed(body: PointModel, params: Params, rotation: Array, translation: Array) -> dict[str, ArrayLike]:
    orientation, transl, pelvis = _root(body, params)
    inputs = {
        "params": (transl, 1),
        "rotation": (arguments.checked(body.rig, rotation, (3, 3), "rotation"), 2),
        "translation": (arguments.checked(body.rig, translation, (3,), "translation"), 1),
    }
    transl, rotation, translation = arguments.broadcast(inputs)
    return {
        **params,
        "global_orient": rotvec_from_matrix(jnp.matmul(rotation, orientation, precision=exact())),
        "transl": _turned(rotation, pelvis + transl) + translation - pelvis,
    }


@jax.jit
def _mirrored(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    _, transl, pelvis = _root(body, params)
    rotvecs = arguments.full_rotvecs(body.rig, params)[..., body.skeleton.mirror, :] * np.array([1, -1, -1])
    transl = (pelvis + transl) * np.array([-1, 1, 1]) - pelvis
    return {**params, **arguments.pose_keywords(body.rig, rotvecs), "transl": transl}


@jax.jit
def _with_pivot_moved(body: PointModel, params: Params, sign: int) -> dict[str, ArrayLike]:
    orientation, transl, pelvis = _root(body, params)
    return {**params, "transl": transl + sign * (_turned(orientation, pelvis) - pelvis)}


def _root(body: PointModel, params: Params) -> tuple[Array, Array, Array]:
    """Returns the root's rotation matrix, the translation and the pelvis at rest, read as posing reads them."""
    transl = np.zeros(3, int) if params.get("transl") is None else params["transl"]
    parts = {
        "pose": (arguments.full_rotvecs(body.rig, params)[..., 0, :], 1),
        "transl": (arguments.checked(body.rig, transl, (3,), "transl"), 1),
        "betas": (body.rest_joints(params.get("betas"), params.get("expression"))[..., 0, :], 1),
    }
    rotvec, transl, pelvis = arguments.broadcast(parts)
    return matrix_from_rotvec(rotvec), transl, pelvis


def _check_proper(rotation: np.ndarray) -> None:
    # Loose enough for a matrix that was printed with three decimals.
    if (np.abs(rotation @ rotation.mT - np.eye(3)) > 0.01).any():
        raise InputError("rotation scales or shears, which no pose can follow. Give a rotation matrix.")
    if (np.linalg.det(np.nan_to_num(rotation)) < 0).any():
        raise InputError("rotation is a reflection. Use `mirrored`, and then the rotation that remains.")


def _turned(rotation: Array, point: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", rotation, point, precision=exact())
