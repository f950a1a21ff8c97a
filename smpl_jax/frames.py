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
from smpl_jax.rig import EXACT
from smpl_jax.rotations import matrix_from_rotvec, rotvec_from_matrix

Params = Mapping[str, ArrayLike]


@jax.jit
def transformed(
    body: PointModel,
    params: Params,
    rotation: Float[ArrayLike, "*#batch 3 3"],
    translation: Float[ArrayLike, "*#batch 3"],
) -> dict[str, ArrayLike]:
    """Returns the parameters of the same body after every point x has moved to `rotation @ x + translation`."""
    orientation, transl, pelvis = _root(body, params)
    rotation = arguments.checked(body.rig, rotation, (3, 3), "rotation")
    translation = arguments.checked(body.rig, translation, (3,), "translation")
    return {
        **params,
        "global_orient": rotvec_from_matrix(jnp.matmul(rotation, orientation, precision=EXACT)),
        "transl": _turned(rotation, pelvis + transl) + translation - pelvis,
    }


@jax.jit
def mirrored(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    """Returns the parameters of the mirror image in the plane x = 0, as far as the model itself is symmetric."""
    if body.family is families.MANO:
        raise InputError("A hand's mirror image is the other hand. Load the other MANO file to pose it.")
    _, transl, pelvis = _root(body, params)
    rotvecs = arguments.full_rotvecs(body.rig, params)[..., body.skeleton.mirror, :] * np.array([1, -1, -1])
    transl = (pelvis + transl) * np.array([-1, 1, 1]) - pelvis
    return {**params, **arguments.pose_keywords(body.rig, rotvecs), "transl": transl}


@jax.jit
def from_easymocap(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    """Converts from turning about the origin. Pass EasyMocap's `Rh` as `global_orient` and `Th` as `transl`."""
    orientation, transl, pelvis = _root(body, params)
    return {**params, "transl": transl + _turned(orientation, pelvis) - pelvis}


@jax.jit
def to_easymocap(body: PointModel, params: Params) -> dict[str, ArrayLike]:
    """Converts to turning about the origin: `global_orient` is then EasyMocap's `Rh`, and `transl` its `Th`."""
    orientation, transl, pelvis = _root(body, params)
    return {**params, "transl": transl - _turned(orientation, pelvis) + pelvis}


def _root(body: PointModel, params: Params) -> tuple[Array, Array, Array]:
    """Returns the root's rotation matrix, the translation and the pelvis at rest."""
    rotvec, transl = (
        arguments.checked(body.rig, np.zeros(3) if params.get(name) is None else params[name], (3,), name)
        for name in ("global_orient", "transl")
    )
    pelvis = body.rest_joints(params.get("betas"), params.get("expression"))[..., 0, :]
    return matrix_from_rotvec(rotvec), transl, pelvis


def _turned(rotation: Array, point: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", rotation, point, precision=EXACT)
