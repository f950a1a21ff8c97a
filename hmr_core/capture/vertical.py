"""Which way is up in a calibration's world, which no calibration format records."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hmr_core.capture import anatomy
from hmr_core.geometry.camera import Camera
from smpl_jax.errors import InputError

# How much each cue counts beside one level camera, and how far each usually strays.
_RING_WEIGHT, _PEOPLE_WEIGHT, _TOP_WEIGHT = 1.5, 1.0, 0.05
_ROLL, _LEAN, _SLOPE = np.sin(np.radians([8.0, 12.0, 12.0]))
_ROUNDS = 12


def parse_up(text: str) -> Float[np.ndarray, " 3"]:
    """Reads an axis such as "z" or "-y", or three numbers such as "0,0.6,0.8", as a unit vector."""
    axes = {sign + name: float(f"{sign}1") * axis for name, axis in zip("xyz", np.eye(3), strict=True) for sign in "+-"}
    word = text.strip().lower()
    try:
        up = axes.get(word, axes.get(f"+{word}"))
        up = np.array(word.replace(",", " ").split(), float) if up is None else up
    except ValueError:
        up = np.zeros(0)
    if up.shape != (3,) or not 0 < np.linalg.norm(up) < np.inf:
        raise InputError(f"The up axis {text!r} is not a direction. Give x, y, z, -x, -y, -z or three numbers: 0,0,1.")
    return up / np.linalg.norm(up) + 0.0


def estimate_up(
    cameras: Sequence[Camera], keypoints3d: Float[np.ndarray, "*batch 17 3"] | None = None
) -> Float[np.ndarray, " 3"]:
    """Returns the unit vector that points up. It turns with the world, and ignores the order of the cameras.

    No one cue is relied on. Cameras are usually level, whether upright or on their side; they stand at similar
    heights, and look down rather than up; the tops of their images are usually up; and so are people's heads.

    Args:
        cameras: The rig.
        keypoints3d: Any people in any frames, in COCO's order; NaN where unknown.
    """
    rights, downs, forwards = anatomy.unit(np.stack([camera.rotation for camera in cameras], 1))
    positions = np.array([camera.position for camera in cameras])
    spokes = positions - positions.mean(0)
    spokes /= np.sqrt(np.mean(spokes**2) * 3).clip(min=1e-300)
    spines = _spines(np.zeros((0, 17, 3)) if keypoints3d is None else np.reshape(keypoints3d, (-1, 17, 3)))
    share = _PEOPLE_WEIGHT / max(len(spines), 1)

    ups = np.concatenate([-downs, downs, rights, -rights, anatomy.unit(spines.sum(0, keepdims=True))[: len(spines)]])
    for _ in range(_ROUNDS):
        # Each camera holds one of its image's two axes level.
        upright = np.abs(ups @ rights.T) <= np.abs(ups @ downs.T)
        levels = np.where(upright[..., None], rights, downs)
        rolls, slopes, leans = np.einsum("uci,ui->uc", levels, ups), ups @ spokes.T, ups @ spines.T
        # A rig that was levelled shows it, and is then believed over the other cues.
        usual_roll = np.sqrt((np.sum(rolls**2, 1, keepdims=True) + _ROLL**2) / max(len(cameras) - 1, 1))
        level, flat = _closeness(rolls**2, usual_roll), _closeness(slopes**2, _SLOPE)
        standing = _closeness(2 - 2 * leans, _LEAN)
        stiffness = np.einsum("uc,uci,ucj->uij", level / usual_roll**2, levels, levels)
        stiffness += np.einsum("uc,ci,cj->uij", _RING_WEIGHT * flat / _SLOPE**2 / len(cameras), spokes, spokes)
        pull = share * standing @ spines / _LEAN**2 - _TOP_WEIGHT * upright @ downs
        # One Gauss-Newton step across the sphere.
        across = np.eye(3) - ups[:, :, None] * ups[:, None]
        damping = (anatomy.length(pull) + 0.1)[:, None, None] * np.eye(3)
        slope = across @ (pull[..., None] - stiffness @ ups[..., None])
        ups = anatomy.unit(ups + np.linalg.solve(across @ stiffness @ across + damping, slope)[..., 0])

    tops, looking_down = -ups @ downs.T, (-ups @ forwards.T).clip(-0.3, 0.3)
    # Two or three cameras lie in a plane whatever their heights, and two are level about some axis.
    telling = min((len(cameras) - 1) / 3, 1)
    merit = np.mean(telling * (_closeness(rolls**2, _ROLL) + _RING_WEIGHT * flat) + tops / 2 + looking_down, 1)
    merit += share * np.sum(standing / 2 + leans, 1) / 2
    return ups[merit.argmax()]


def _closeness(squares: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    return 1 / (1 + squares / tolerance**2)


def _spines(people: np.ndarray) -> np.ndarray:
    """Returns the directions from ankles to shoulders, which gravity keeps upright, or else from the hips."""
    ankles, hips, shoulders = (people[:, anatomy.sides(part)].mean(1) for part in ("ankle", "hip", "shoulder"))
    spines = anatomy.unit(shoulders - np.where(np.isnan(ankles), hips, ankles))
    return spines[~np.isnan(spines[:, 0])]
