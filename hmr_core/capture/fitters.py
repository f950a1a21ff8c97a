"""Bodies in the world's frame for the frames of one person, from their 2D keypoints or from a network's 3D points.

The fitter works in float32, so each call measures from a point near the person, and adds it back in float64. Calls are
padded to `CHUNK` frames, so that one compiled program serves every track.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
import scipy
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, Int

from hmr_core.capture import anatomy
from hmr_core.capture.matching import Found
from hmr_core.geometry.camera import NEAR, Camera, project
from hmr_core.geometry.placing import placed
from hmr_core.scene import People
from smpl_jax import BodyModel
from smpl_jax.fitting import Fit, fit_joints, fit_keypoints, fit_vertices
from smpl_jax.fitting.fits import Solver

CHUNK = 16

BAD_RESIDUAL = 0.06
"""Metres between a body and its points, past which it is flagged. Good detections leave 0.01 to 0.03."""

# Every view is fitted as if through this lens, whose pixels suit the solver's least noise.
_INTRINSICS = np.diag(np.array([1000, 1000, 1], np.float32))

Betas = Float[np.ndarray, " betas"] | None


@dataclasses.dataclass(frozen=True, eq=False)
class KeypointFitter:
    """Fits to the keypoints of every view, so that a joint counts even where only one camera sees it."""

    body: BodyModel
    cameras: Sequence[Camera]

    def __call__(self, found: Sequence[Found], betas: Betas = None) -> People:
        """Returns a row for each of up to `CHUNK` sightings. The residual is to their triangulated keypoints."""
        observed, trust, triangulated, pelvises = (
            np.array(column)
            for column in zip(*((f.observed, f.trust, f.keypoints3d, f.hint.pelvis) for f in found), strict=True)
        )
        # The person's own surroundings set the order and the axes, so neither the rig's order nor the world's matters.
        origin = pelvises.mean(0)
        order = np.argsort([anatomy.length(camera.position - origin) for camera in self.cameras])
        cameras = [self.cameras[view].recentred(origin) for view in order]
        axes = scipy.spatial.transform.Rotation.from_matrix(cameras[0].rotation).as_matrix()
        extrinsics = np.array([np.column_stack([camera.rotation @ axes.T, camera.translation]) for camera in cameras])

        rays = np.stack([camera.rays(observed[:, view, :, :2]) for view, camera in zip(order, cameras, strict=True)], 1)
        # A detector's error is a share of the person's size in the image, and so alike in metres from any distance.
        depths = np.stack([camera.from_world(pelvises - origin)[:, 2:] for camera in cameras], 1).clip(min=NEAR)
        fit = fit_keypoints(
            self.body,
            _padded(project(rays, _INTRINSICS)),
            Partial(_project, extrinsics.astype(np.float32)),
            triangulated=_padded((triangulated - origin) @ axes.T),
            weights=_padded(trust[:, order] * depths**2 / anatomy.length(rays)),
            betas=betas,
        )
        people = _in_world(self.body, fit, axes, origin, [person.score for person in found])
        residual = np.nanmean(anatomy.length(people.keypoints3d - triangulated), -1)
        return dataclasses.replace(people, residual=residual.astype(np.float32), observed=observed.astype(np.float32))


@dataclasses.dataclass(frozen=True, eq=False)
class PointFitter:
    """Fits again to the `points` that a network predicted for these vertices, or else for Human3.6M's joints."""

    body: BodyModel
    indices: Int[np.ndarray, " points"] | None
    solver: Solver = "lm"

    def __call__(self, rows: Sequence[People], betas: Betas = None) -> People:
        """Returns a row for each of up to `CHUNK` rows."""
        given = joined(rows)
        assert given.points is not None
        origin = given.keypoints3d.mean((0, 1), dtype=np.float64)
        points = _padded(given.points - origin)
        if self.indices is None:
            fit = fit_joints(self.body, points, skeleton="h36m", betas=betas, solver=self.solver)
        else:
            fit = fit_vertices(self.body, points, indices=self.indices, betas=betas, solver=self.solver)
        people = _in_world(self.body, fit, np.eye(3), origin, given.score.tolist())
        residual = np.asarray(fit.residual)[: len(given)]
        return dataclasses.replace(people, residual=residual, points=given.points, observed=given.observed)


def selected(people: People, rows: np.ndarray | list[int]) -> People:
    """Returns a copy of some rows."""
    return People(**{name: column[rows] for name, column in people.columns().items()})


def joined(parts: Sequence[People]) -> People:
    """Returns the rows of all parts, which must have the same fields."""
    return People(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in parts[0].columns()})


def with_meshes(body: BodyModel, people: People) -> People:
    """Poses the people one at a time, which compiles once however many there are."""
    poses = zip(people.betas, people.global_orient, people.body_pose, strict=True)
    meshes = [body(betas=betas, global_orient=root, body_pose=pose).vertices for betas, root, pose in poses]
    return dataclasses.replace(people, vertices=np.reshape(meshes, (-1, body.num_vertices, 3)) + people.transl[:, None])


def _labels(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source, frame and track of rows that have yet to be placed in a take."""
    return np.full(count, ""), np.zeros(count, np.int64), np.zeros(count, np.int64)


def _project(extrinsics: Float[Array, "views 3 4"], points: Float[Array, "points 3"]) -> Array:
    return project(points @ extrinsics[..., :3].mT + extrinsics[:, None, :, 3], jax.numpy.asarray(_INTRINSICS))


def _padded(rows: np.ndarray) -> np.ndarray:
    padded = np.full((CHUNK, *rows.shape[1:]), np.nan, np.float32)
    padded[: len(rows)] = rows
    return padded


def _in_world(body: BodyModel, fit: Fit, axes: np.ndarray, origin: np.ndarray, scores: Sequence[float]) -> People:
    """Moves a fit whose points were `axes @ (world - origin)` into the world, and drops its padding."""
    columns = {name: column[: len(scores)] for name, column in placed(body, fit.params, axes.T, origin).items()}
    return People(*_labels(len(scores)), score=np.array(scores, np.float32), **columns)
