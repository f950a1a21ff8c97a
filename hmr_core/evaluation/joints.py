"""Human3.6M's 17 joints, on which every 3D benchmark is scored, and the parts of them that protocols name."""

import numpy as np
from jaxtyping import Float

from hmr_core.scene import Keypoints
from smpl_jax.skeletons import COCO, H36M, SMPL, Skeleton

PELVIS, NECK = H36M.index("pelvis"), H36M.index("neck")
PARENTS = (-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 8, 8, 11, 12, 8, 14, 15)
ALL = list(range(len(H36M)))
FOURTEEN = [index for index, joint in enumerate(H36M.joints) if joint not in ("pelvis", "spine", "jaw")]
"""Those of the single-view papers, and of MuPoTS."""

_IN_COCO = H36M.slots_in(COCO)
LIMBS = _IN_COCO >= 0
"""The twelve that COCO has too."""
_HIPS, _SHOULDERS = ([H36M.index(f"{side}_{part}") for side in ("left", "right")] for part in ("hip", "shoulder"))
_HEAD = [H36M.index("jaw"), H36M.index("head")]
_IN_SMPL = [SMPL.index({"spine": "spine2", "jaw": "head"}.get(joint, joint)) for joint in H36M.joints]


def from_skeleton(joints: Float[np.ndarray, "*batch 24 3"]) -> Float[np.ndarray, "*batch 17 3"]:
    """Returns the kinematic joints that are nearest in meaning."""
    return joints[..., _IN_SMPL, :]


def from_limbs(joints: Float[np.ndarray, "*batch 17 axes"]) -> Float[np.ndarray, "*batch 17 axes"]:
    """Rebuilds the trunk from the midpoints of the hips and the shoulders, and leaves the head as NaN."""
    rebuilt, hips, shoulders = joints.copy(), joints[..., _HIPS, :].mean(-2), joints[..., _SHOULDERS, :].mean(-2)
    rebuilt[..., [PELVIS, H36M.index("spine"), NECK], :] = np.stack([hips, (hips + shoulders) / 2, shoulders], -2)
    rebuilt[..., _HEAD, :] = np.nan
    return rebuilt


def from_coco(keypoints: Float[np.ndarray, "*batch 17 axes"]) -> Float[np.ndarray, "*batch 17 axes"]:
    return from_limbs(keypoints[..., _IN_COCO, :].astype(float))


def labelled_points(keypoints: Keypoints | None, skeleton: Skeleton, axes: int) -> Float[np.ndarray, "joints axes"]:
    """Returns a skeleton's points, with NaN for those without a label."""
    if keypoints is None:
        return np.full((len(skeleton), axes), np.nan)
    own = keypoints.as_skeleton(skeleton)
    return np.where(own.labelled[:, None], own.points, np.nan)
