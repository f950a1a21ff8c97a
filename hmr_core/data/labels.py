"""One view's labels as arrays, moved along with its image."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from hmr_core.geometry.affine import Affine, Size, frame_box
from hmr_core.geometry.camera import Camera
from hmr_core.scene import Keypoints, Person, Scene, View
from smpl_jax import BodyModel
from smpl_jax.skeletons import SMPL, SUPERSET

MIN_SIDE = 5.0
"""People under this many pixels wide or high are ignored."""

_MIN_KEPT_SHARE = 0.25  # of a box, after cropping
_MIRROR = np.array([-1.0, 1.0, 1.0])
_ROOT, _HIPS = SUPERSET.index("pelvis"), [SUPERSET.index("left_hip"), SUPERSET.index("right_hip")]
_SUPERSET_MIRROR, _SMPL_MIRROR = SUPERSET.mirror, SMPL.mirror


@dataclasses.dataclass(frozen=True, eq=False)
class ViewLabels:
    """The people of a warped view, in its pixels and its camera's axes. Keypoints are the 24-joint superset's.

    Attributes:
        rows: Where each person is in `scene.sighted`.
        depth: Of the pelvis, in metres.
        has_depth: False without a camera too, since a distance means nothing apart from a focal length.
        ignore: Boxes that may hold people who have no row here.
    """

    rows: Int[np.ndarray, " people"]
    boxes: Float[np.ndarray, "people 4"]
    keypoints2d: Float[np.ndarray, "people 24 2"]
    labelled2d: Bool[np.ndarray, "people 24"]
    keypoints3d: Float[np.ndarray, "people 24 3"]
    labelled3d: Bool[np.ndarray, "people 24"]
    rotations: Float[np.ndarray, "people 24 3 3"]
    betas: Float[np.ndarray, "people betas"]
    has_body: Bool[np.ndarray, " people"]
    depth: Float[np.ndarray, " people"]
    has_depth: Bool[np.ndarray, " people"]
    ignore: Float[np.ndarray, "regions 4"]


def warp_labels(scene: Scene, view_index: int, affine: Affine, canvas: Size, body: BodyModel) -> ViewLabels:
    """Returns the labels that go with `affine.warp(image, canvas)`.

    A mirror image shows mirrored people, and a turned one is that of a camera that has rolled.
    """
    view = scene.views[view_index]
    seen = scene.sighted(view_index)
    whole = affine.apply_to_boxes(np.reshape([sighting.box for _, sighting in seen], (-1, 4)))
    frame = frame_box(canvas)
    boxes = whole.clip(frame[[0, 1, 0, 1]], frame[[2, 3, 2, 3]])
    sides, whole_sides = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    kept = (sides.min(1) >= MIN_SIDE) & (sides.prod(1) >= _MIN_KEPT_SHARE * whole_sides.prod(1))
    seen = [pair for pair, keep in zip(seen, kept, strict=True) if keep]

    pixels, labelled2d = _stack([sighting.keypoints for _, sighting in seen], axes=2)
    points, labelled3d = _stack([person.keypoints3d for person, _ in seen], axes=3)
    rotations = np.tile(np.eye(3), (len(seen), len(SMPL), 1, 1))
    betas = np.zeros((len(seen), body.num_betas))
    has_body = np.zeros(len(seen), bool)
    for row, (person, _) in enumerate(seen):
        if (label := person.body) and label.fingerprint:
            body.fingerprint.require(label.fingerprint, ("shape_space",), f"the labels of {scene.key.dataset}")
        if label and label.suits(body.fingerprint):
            rotations[row], betas[row], has_body[row] = label.rotations, label.betas[: body.num_betas], True
    if view.camera:
        points = view.camera.from_world(points)
        rotations[:, 0] = view.camera.rotation @ rotations[:, 0]
    if affine.determinant < 0:
        pixels, labelled2d = pixels[:, _SUPERSET_MIRROR], labelled2d[:, _SUPERSET_MIRROR]
        points, labelled3d = points[:, _SUPERSET_MIRROR] * _MIRROR, labelled3d[:, _SUPERSET_MIRROR]
        rotations = rotations[:, _SMPL_MIRROR] * np.outer(_MIRROR, _MIRROR)
    if view.camera:
        roll = _factored(view.camera, affine)[1]
        points, rotations[:, 0] = points @ roll.T, roll @ rotations[:, 0]

    unlisted = [region.box for region in view.ignore] if view.all_people_listed else [frame_box(view.size)]
    return ViewLabels(
        rows=np.flatnonzero(kept),
        boxes=boxes[kept],
        keypoints2d=affine.apply(pixels),
        labelled2d=labelled2d,
        keypoints3d=points,
        labelled3d=labelled3d,
        rotations=rotations,
        betas=betas,
        has_body=has_body,
        depth=np.where(labelled3d[:, _ROOT], points[:, _ROOT, 2], points[:, _HIPS, 2].mean(1)),
        has_depth=np.array([has_true_depth(person, view) for person, _ in seen], bool),
        ignore=np.concatenate([affine.apply_to_boxes(np.reshape(unlisted, (-1, 4))), whole[~kept]]),
    )


def has_true_depth(person: Person, view: View) -> bool:
    """Whether the labels say how far the person's pelvis is from the view's camera."""
    return bool(view.camera and person.absolute and person.keypoints3d and person.keypoints3d.pelvis is not None)


def warp_intrinsics(camera: Camera, affine: Affine) -> Float[np.ndarray, "3 3"]:
    """Returns the intrinsics that project `warp_labels`' 3D points onto its 2D ones."""
    return _factored(camera, affine)[0]


def _factored(camera: Camera, affine: Affine) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3 3"]]:
    """Splits the warped projection into triangular intrinsics, and the roll about the optical axis before them."""
    warped = affine.matrix @ camera.intrinsics * (_MIRROR if affine.determinant < 0 else 1.0)
    sin, cos = warped[1, :2] / np.hypot(*warped[1, :2])
    roll = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return warped @ roll.T, roll


def _stack(sets: list[Keypoints | None], axes: int) -> tuple[np.ndarray, np.ndarray]:
    points, labelled = np.zeros((len(sets), len(SUPERSET), axes)), np.zeros((len(sets), len(SUPERSET)), bool)
    for row, keypoints in enumerate(sets):
        if keypoints:
            superset = keypoints.as_skeleton(SUPERSET)
            points[row], labelled[row] = superset.points, superset.labelled
    return points, labelled
