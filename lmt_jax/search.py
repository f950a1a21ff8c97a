"""Closing in on a person with the algebraic network alone: from where the cameras point, or from a first result."""

import numpy as np
from jaxtyping import Float

from hmr_core.geometry.affine import frame_box, inside
from hmr_core.geometry.camera import NEAR, Camera
from hmr_core.scene import Hint, Scene
from lmt_jax.examples import PELVIS
from lmt_jax.framing import Cuboid
from lmt_jax.stages import Stages, Triangulated

# In metres: half the first window, how far the body reaches past its joints, and half the smallest window.
_FIRST_REACH, _FLESH, _LEAST_REACH = 1.1, 0.12, 0.5
_ROOM = 0.22  # metres about the joints in a second look, for those that the first placed too far in
_ROUNDS = 2
_RING = 0.9 * np.array([(np.cos(angle), np.sin(angle), 0) for angle in np.arange(6) * np.pi / 3])
_SURE = 0.3


def search(stages: Stages, scene: Scene) -> tuple[Hint, Triangulated] | None:
    """Returns the likeliest person within about 1.5 m of where the cameras' axes meet, however unlikely."""
    cameras = scene.cameras()
    centre = _where_axes_meet(cameras)
    best = _close_in(stages, scene, centre)
    if not best or best[1].score < _SURE:
        nearest = min((camera.position - centre for camera in cameras), key=np.linalg.norm)
        places = Cuboid.upright(centre, np.array(scene.up), nearest).to_world(_RING)
        found = filter(None, [best, *(_close_in(stages, scene, place) for place in places)])
        best = max(found, key=lambda candidate: candidate[1].score, default=None)
    return best


def look_again(stages: Stages, scene: Scene, first: Triangulated, views: list[int]) -> Triangulated:
    """Frames a person by their joints, in those of `views` that they lie in, and tells the network who is meant."""
    boxes, cameras = np.full((len(scene.views), 4), np.nan), scene.cameras()
    boxes[views] = [_box(cameras[view], first.joints, _ROOM) for view in views]
    if np.isfinite(boxes[:, 0]).sum() < 2:
        return first
    return stages.triangulate(scene, stages.crop(scene, boxes), first.joints)


def _close_in(stages: Stages, scene: Scene, place: Float[np.ndarray, " 3"]) -> tuple[Hint, Triangulated] | None:
    cameras = scene.cameras()
    boxes = np.array([_box(camera, place[None], _FIRST_REACH) for camera in cameras])
    for _ in range(_ROUNDS):
        if np.isfinite(boxes[:, 0]).sum() < 2:
            return None
        found = stages.triangulate(scene, stages.crop(scene, boxes))
        boxes = np.array([_box(camera, found.joints, _FLESH) for camera in cameras])
    return (Hint(boxes, found.joints[PELVIS]), found) if np.isfinite(boxes[:, 0]).sum() > 1 else None


def _box(camera: Camera, points: Float[np.ndarray, "n 3"], margin: float) -> Float[np.ndarray, " 4"]:
    """Returns the box about some points, with a margin in metres; NaN if the camera does not see their middle."""
    depths, pixels = camera.from_world(points)[:, 2], camera.project(points)
    middle = (pixels.min(0) + pixels.max(0)) / 2
    if not (depths.min() > NEAR and inside(middle, frame_box(camera.size))):
        return np.full(4, np.nan)
    per_metre = camera.intrinsics[0, 0] / depths.mean()
    reach = np.ptp(pixels, axis=0) / 2 + margin * per_metre
    reach *= max(_LEAST_REACH * per_metre / reach.max(), 1)
    return np.concatenate([middle - reach, middle + reach])


def _where_axes_meet(cameras: list[Camera]) -> Float[np.ndarray, " 3"]:
    origin = np.mean([camera.position for camera in cameras], 0)
    axes = np.array([camera.rotation[2] for camera in cameras])
    positions = np.array([camera.position - origin for camera in cameras])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    # Where the axes are nearly one line, a point some metres in front of each camera decides.
    pull = 0.01 * (positions + 3 * axes).sum(0)
    matrix = across.sum(0) + 0.01 * len(cameras) * np.eye(3)
    return origin + np.linalg.solve(matrix, np.einsum("vij,vj->i", across, positions) + pull)
