"""What sets SMPL, SMPL-H, SMPL-X and MANO apart. Everything else about them is one implementation."""

import dataclasses

from smpl_jax import skeletons
from smpl_jax.skeletons import Skeleton


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A kind of model file.

    Attributes:
        name: As its authors write it.
        skeleton: The kinematic joints. Its name is smplx's `model_type`.
        parts: The pose keywords in joint order, each with its number of joints.
        num_vertices: The size of the official mesh, to which `surface_points` refers.
        surface_points: The vertex of each of `skeletons.SURFACE_POINTS`.
        smplx_layout: The joints that the smplx package returns.
    """

    name: str
    skeleton: Skeleton
    parts: dict[str, int]
    num_vertices: int
    surface_points: tuple[int, ...]
    smplx_layout: Skeleton

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        # Families compare by identity, which pickling and copying a body must keep.
        return self.skeleton.name.upper()


_HANDS = {"left_hand_pose": 15, "right_hand_pose": 15}
_SMPL_POINTS = (
    *(332, 6260, 2800, 4071, 583, 3216, 3226, 3387, 6617, 6624, 6787),
    *(2746, 2319, 2445, 2556, 2673, 6191, 5782, 5905, 6016, 6133),
)
_SMPLX_POINTS = (
    *(9120, 9929, 9448, 616, 6, 5770, 5780, 8846, 8463, 8474, 8635),
    *(5361, 4933, 5058, 5169, 5286, 8079, 7669, 7794, 7905, 8022),
)

SMPL = Family("SMPL", skeletons.SMPL, {"global_orient": 1, "body_pose": 23}, 6890, _SMPL_POINTS, skeletons.SMPL_45)
SMPLH = Family(
    "SMPL-H", skeletons.SMPLH, {"global_orient": 1, "body_pose": 21, **_HANDS}, 6890, _SMPL_POINTS, skeletons.SMPLH_73
)
SMPLX = Family(
    "SMPL-X",
    skeletons.SMPLX,
    {"global_orient": 1, "body_pose": 21, "jaw_pose": 1, "leye_pose": 1, "reye_pose": 1, **_HANDS},
    10475,
    _SMPLX_POINTS,
    skeletons.SMPLX_127,
)
MANO = Family("MANO", skeletons.MANO, {"global_orient": 1, "hand_pose": 15}, 778, (), skeletons.MANO)
FAMILIES = (SMPL, SMPLH, SMPLX, MANO)
