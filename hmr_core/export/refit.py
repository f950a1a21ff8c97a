"""Moves results to another body, such as from the open one to the user's SMPL, by fitting its surface to theirs."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from hmr_core.bodies import require_smpl_skeleton
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.export.registration import fit_near, register
from hmr_core.geometry.camera import project
from hmr_core.scene import People
from smpl_jax import BodyModel

_BLOCK = 256
# The pull of the betas towards the mean body, as the metres of error at every sample that one deviation is worth.
_SHAPE_PULL = 5e-4


def refit(people: People, source: BodyModel, target: BodyModel) -> People:
    """Returns the same people as parameters of `target`, with its keypoints, and its vertices if they had any.

    Rows are fitted one by one, so the result does not depend on how they are split over calls. Equal betas give equal
    betas. `residual` becomes the mean distance between matching points of the two surfaces, and `points` are dropped.
    People who already have the target's shape space are returned as they are.
    """
    if source.fingerprint.shape_space == target.fingerprint.shape_space:
        return people
    require_smpl_skeleton(target)
    target.fingerprint.require(source.fingerprint, ("skeleton",), "these results")
    transfer = _transfer(source, target)
    rotvecs, shifts = np.zeros((len(people), 72), np.float32), np.zeros((len(people), 3))
    betas, residual = np.zeros((len(people), target.num_betas), np.float32), np.zeros(len(people), np.float32)
    keypoints = np.zeros(people.keypoints3d.shape)
    vertices = None if people.vertices is None else np.zeros((len(people), target.num_vertices, 3), people.transl.dtype)
    for start in range(0, len(people), _BLOCK):
        rows = slice(start, start + _BLOCK)
        rotations = rotations_of(people.global_orient[rows], people.body_pose[rows])
        rotvecs[rows], betas[rows], shifts[rows], residual[rows] = transfer.fit(rotations, people.betas[rows])
        # The bodies were fitted without `transl`, which may be too large for float32.
        shifts[rows] += people.transl[rows]
        pose = rotations_of(rotvecs[rows, :3], rotvecs[rows, 3:]), betas[rows]
        keypoints[rows] = transfer.target.keypoints("coco", pose)[0] + shifts[rows, None]
        if vertices is not None:
            vertices[rows] = transfer.target.vertices(pose) + shifts[rows, None]
    keypoints = keypoints.astype(people.keypoints3d.dtype)
    return dataclasses.replace(
        people,
        betas=betas,
        global_orient=rotvecs[:, :3],
        body_pose=rotvecs[:, 3:],
        transl=shifts.astype(people.transl.dtype),
        keypoints3d=keypoints,
        keypoints2d=None if people.intrinsics is None else np.asarray(project(keypoints, people.intrinsics)),
        vertices=vertices,
        residual=residual,
        points=None,
    )


class _Transfer:
    """What is worked out once for a pair of bodies."""

    def __init__(self, source: BodyModel, target: BodyModel) -> None:
        self.source, self.target = Poser(source), Poser(target)
        self._match = register(source, target)
        params = jax.device_get(self._match.params)
        self._rest = rotations_of(params.global_orient[None], np.asarray(params.body_pose)[None])[0]
        self._shape_map = self._fit_shapes()
        bones = list(self._rest)
        for joint, parent in enumerate(target.parents[1:], 1):
            bones[joint] = bones[parent] @ bones[joint]
        self._bones, self._parent_bones = np.array(bones), np.array([np.eye(3), *bones])[np.add(target.parents, 1)]

    def fit(
        self, rotations: Float[np.ndarray, "rows 24 3 3"], betas: Float[np.ndarray, "rows betas"]
    ) -> tuple[np.ndarray, ...]:
        """Returns the target's axis-angles, betas, translations and residuals, for a source that is not translated."""
        shapes = self._shape_map[0] + (betas[..., None] * self._shape_map[1 : 1 + betas.shape[1]]).sum(1)
        # Each bone turns as the source's does, after the turn that makes the two rest poses alike.
        guesses = (self._parent_bones.mT @ rotations @ self._bones)[:, 1:]
        guesses[~np.isfinite(guesses).all((1, 2, 3))] = np.eye(3)
        poses = Rotation.from_matrix(guesses.reshape(-1, 3, 3)).as_rotvec().reshape(len(guesses), -1)
        rows = []
        for goals, pose, shape in zip(self._goals(rotations, betas), poses, shapes.astype(np.float32), strict=True):
            fit = fit_near(self._match.samples, goals, pose, shape)
            params, residual = jax.device_get((fit.params, fit.residual))
            found = np.append(params.global_orient, params.body_pose), shape, params.transl, residual
            rows.append([value if np.isfinite(residual) else np.full_like(value, np.nan) for value in found])
        return tuple(np.array(column) for column in zip(*rows, strict=True))

    def _goals(self, rotations: np.ndarray, betas: np.ndarray) -> Float[np.ndarray, "rows samples 3"]:
        corners = self.source.vertices((rotations, betas), self._match.corners.ravel())
        return np.einsum("rsca,sc->rsa", corners.reshape(len(betas), -1, 3, 3), self._match.shares)

    def _fit_shapes(self) -> Float[np.ndarray, "one_then_source_betas target_betas"]:
        """In one pose both surfaces are linear in their betas, so the best betas are linear in the source's."""
        ours, theirs = (np.eye(1 + poser.body.num_betas)[:, 1:] for poser in (self.target, self.source))
        reached = Poser(self._match.samples).vertices((np.tile(self._rest, (len(ours), 1, 1, 1)), ours))
        wanted = self._goals(np.tile(np.eye(3), (len(theirs), len(self._rest), 1, 1)), theirs)
        reached, wanted = ((mesh - mesh.mean(1, keepdims=True)).reshape(len(mesh), -1) for mesh in (reached, wanted))
        directions, changes = reached[1:] - reached[0], np.vstack([wanted[0] - reached[0], wanted[1:] - wanted[0]])
        pull = len(self._match.corners) * _SHAPE_PULL**2 * np.eye(len(directions))
        return np.linalg.solve(directions @ directions.T + pull, directions @ changes.T).T


_transfer = functools.lru_cache(maxsize=2)(_Transfer)
