"""Checks a body's keyword arguments and brings them to one form. All but `as_arrays` runs while tracing."""

from collections.abc import Mapping
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from smpl_jax.errors import InputError
from smpl_jax.rig import Rig, exact
from smpl_jax.rotations import matrix_from_6d, matrix_from_rotvec

RotationForm = Literal["rotvec", "matrix", "6d"]

_IDENTITIES = {"rotvec": np.zeros(3), "matrix": np.eye(3), "6d": np.eye(3)[:, :2].ravel()}


def as_arrays(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Converts lists and other libraries' arrays before `jit`, which would compile a list number by number."""
    arrays = dict(keywords)
    for name, value in keywords.items():
        if not (value is None or isinstance(value, Array | np.ndarray)):
            try:
                arrays[name] = jnp.asarray(value)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name} is not an array of numbers ({error}).") from error
    return arrays


def shape_features(rig: Rig, betas: ArrayLike | None, expression: ArrayLike | None) -> Float[Array, "*batch features"]:
    """Returns a 1 for the template, then the betas and the expression, each padded with zeros."""
    parts = {
        "template": jnp.ones(1, rig.basis.dtype),
        "betas": _padded(rig, betas, "betas", rig.num_betas, "num_betas"),
        "expression": _padded(rig, expression, "expression", rig.num_expressions, "num_expression_coeffs"),
    }
    return jnp.concatenate(broadcast({name: (part, 1) for name, part in parts.items()}), axis=-1)


def joint_rotations(
    rig: Rig, poses: Mapping[str, ArrayLike | None], form: RotationForm
) -> Float[Array, "*batch joints 3 3"]:
    """Joins pose keywords into one matrix per joint."""
    joined = joined_poses(rig, poses, form)
    return {"rotvec": matrix_from_rotvec, "6d": matrix_from_6d, "matrix": jnp.asarray}[form](joined)


def joined_poses(rig: Rig, poses: Mapping[str, ArrayLike | None], form: RotationForm) -> Array:
    """Joins pose keywords along a joint axis, keeping their form. Hands get their PCA and mean as axis-angles."""
    if form not in _IDENTITIES:
        raise InputError(f"rotation={form!r} is unknown. Choose one of: {', '.join(_IDENTITIES)}.")
    family, identity = rig.family, _IDENTITIES[form]
    given = {name: as_floats(rig, pose) for name, pose in poses.items() if pose is not None}
    if unknown := given.keys() - family.parts.keys():
        raise InputError(f"{family.name} takes no {min(unknown)}. Its pose keywords are {', '.join(family.parts)}.")

    parts = {}
    for name, count in family.parts.items():
        hand = rig.hands.get(name) if form == "rotvec" else None
        if name not in given:
            parts[name] = jnp.asarray(np.broadcast_to(identity, (count, *identity.shape)), rig.basis.dtype)
        elif hand is not None and hand.components is not None:
            parts[name] = _from_pca(given[name], hand.components, name)
        else:
            parts[name] = _per_joint(given[name], count, identity.shape, f"{family.name}'s {name}")
        if hand is not None:
            parts[name] += hand.mean.reshape((1,) * (parts[name].ndim - 2) + (count, 3))

    # smplx's layers give a single joint an axis of its own, which would otherwise broadcast (n, 1) against (n,).
    rank = 1 + identity.ndim
    batches = {parts[name].shape[:-rank] for name in given if family.parts[name] > 1} - {()}
    for name in given:
        if family.parts[name] == 1 and any(parts[name].shape[:-rank] == (*batch, 1) for batch in batches):
            parts[name] = given[name]
    return jnp.concatenate(broadcast({name: (part, rank) for name, part in parts.items()}), axis=-rank)


def full_rotvecs(rig: Rig, params: Mapping[str, ArrayLike | None]) -> Float[Array, "*batch joints 3"]:
    """Returns every joint's axis-angle from a whole set of keywords."""
    poses = {name: value for name, value in params.items() if name not in ("betas", "expression", "transl")}
    return joined_poses(rig, poses, "rotvec")


def pose_keywords(rig: Rig, rotvecs: Float[Array, "*batch joints 3"]) -> dict[str, Array]:
    """Undoes `full_rotvecs`. A hand with PCA gets the coefficients that come nearest."""
    keywords, start = {}, 0
    for name, count in rig.family.parts.items():
        pose = rotvecs[..., start : start + count, :].reshape(*rotvecs.shape[:-2], 3 * count)
        if hand := rig.hands.get(name):
            pose -= jnp.broadcast_to(hand.mean, pose.shape)
            if hand.components is not None:
                pose = jnp.matmul(pose, jnp.linalg.pinv(hand.components), precision=exact())
        keywords[name], start = pose, start + count
    return keywords


def checked(rig: Rig, values: ArrayLike, trailing: tuple[int, ...], name: str) -> Array:
    """Returns the values as floats, if their last axes are as given."""
    array = as_floats(rig, values)
    if array.shape[-len(trailing) :] != trailing:
        raise InputError(f"{name} has shape {array.shape}, but for {rig.family.name} it must end in {trailing}.")
    return array


def broadcast(arrays: Mapping[str, tuple[Array, int]]) -> list[Array]:
    """Gives named arrays the same leading axes. Each comes with the number of trailing axes that are its own."""
    leading = {name: array.shape[:-rank] for name, (array, rank) in arrays.items()}
    try:
        batch = np.broadcast_shapes(*leading.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in leading.items() if shape)
        raise InputError(f"The leading axes do not broadcast: {listed}. Give them one batch shape.") from None
    return [jnp.broadcast_to(array, batch + array.shape[-rank:]) for array, rank in arrays.values()]


def as_floats(rig: Rig, values: ArrayLike) -> Array:
    """Converts to the rig's precision, unless the values have more."""
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(array.dtype, rig.basis.dtype))


def _padded(rig: Rig, values: ArrayLike | None, name: str, count: int, option: str) -> Array:
    array = as_floats(rig, np.zeros(count, rig.basis.dtype) if values is None else values)
    if array.ndim == 0 or array.shape[-1] > count:
        fix = f"Load it with a larger {option}, or pass fewer." if count else "Leave it out."
        raise InputError(f"{name} has shape {array.shape}, but this {rig.family.name} body takes {count}. {fix}")
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1])])


def _from_pca(coefficients: Array, components: Array, name: str) -> Array:
    if coefficients.shape[-1:] != components.shape[:1]:
        raise InputError(
            f"{name} has shape {coefficients.shape}, but this body takes {len(components)} PCA coefficients. "
            "Load it with another num_pca_comps, or with use_pca=False for axis-angles."
        )
    return jnp.matmul(coefficients, components, precision=exact()).reshape(*coefficients.shape[:-1], 15, 3)


def _per_joint(pose: Array, count: int, one_rotation: tuple[int, ...], name: str) -> Array:
    stacked = (count, *one_rotation)
    layouts = [one_rotation if count == 1 else stacked, (count * int(np.prod(one_rotation)),)]
    for layout in layouts:
        if pose.shape[-len(layout) :] == layout:
            return pose.reshape(pose.shape[: -len(layout)] + stacked)
    raise InputError(f"{name} must end in {' or '.join(dict.fromkeys(map(str, layouts)))}, but has shape {pose.shape}.")
