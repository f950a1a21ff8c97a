"""Adult bodies drawn from Anny, on SMPL's skeleton and in its T pose."""

import dataclasses
import fnmatch

import anny
import numpy as np
import torch
from anny.shape_distribution import SimpleShapeDistribution
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from smpl_jax.skeletons import COCO
from tools.open_body.skinning import MIRRORED_JOINTS, PARENTS, REFLECTION, skin

# For SMPL's central and left joints: the bones between whose heads it lies, and the bones whose skin it takes.
BONES = {
    0: ("root spine04", "root pelvis.? spine05"),
    1: ("upperleg01.L", "upperleg0?.L"),
    3: ("spine04 spine03", "spine04 spine03"),
    4: ("lowerleg01.L", "lowerleg0?.L"),
    6: ("spine02", "spine02"),
    7: ("foot.L", "foot.L"),
    9: ("spine01", "spine01"),
    10: ("toe3-1.L", "toe*.L"),
    12: ("neck01", "neck0?"),
    13: ("clavicle.L shoulder01.L", "clavicle.L shoulder01.L"),
    15: ("head", "head eye.?"),
    16: ("upperarm01.L", "upperarm0?.L"),
    18: ("lowerarm01.L", "lowerarm0?.L"),
    20: ("wrist.L", "wrist.L metacarpal?.L finger1-?.L"),
    22: ("finger3-1.L", "finger[2-5]-?.L"),
}
VARIED_DETAILS = ("measure-*", "torso-scale-*", "torso-vshape-*", "hip-scale-*", "stomach-pregnant-*")
Y_UP_FROM_Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclasses.dataclass(frozen=True)
class Population:
    """Symmetric bodies of one closed mesh, with the pelvis at the origin. `mirror` gives each vertex's opposite."""

    vertices: np.ndarray
    joints: np.ndarray
    faces: np.ndarray
    weights: np.ndarray
    coco_regressor: np.ndarray
    mirror: np.ndarray


def draw_population(count: int) -> Population:
    """Draws `count` adults."""
    # The default topology is CC0. Anny's SMPL topologies are non-commercial and must never be used here.
    model = anny.Anny(local_changes="default", skinning_method="lbs")
    vertices, heads = _draw_adults(model, count)
    kept, faces = _largest_component(model.faces.numpy())
    vertices = vertices[:, kept]
    mean = vertices.mean(axis=0)
    mirror = KDTree(mean).query(mean * REFLECTION)[1]

    labels = list(model.bone_labels)
    placement = _bone_table(labels, column=0)
    joints = placement / placement.sum(axis=1, keepdims=True) @ heads
    weights = _bone_table(labels, column=1).T[model.vertex_bone_indices.numpy()]
    weights = np.einsum("vb,vbj->vj", model.vertex_bone_weights.numpy(), weights)[kept]
    weights = _four_largest(weights, mirror)

    knuckles = heads.mean(axis=0)[[labels.index("finger2-1.L"), labels.index("finger5-1.L")]]
    vertices, joints = skin(_t_pose(joints.mean(axis=0), knuckles[0] - knuckles[1]), vertices, joints, weights)
    vertices, joints = vertices - joints[:, :1], joints - joints[:, :1]
    coco = anny.KeypointsRegressor.coco(model, list(COCO.joints)).regression_weights.numpy()[:, kept]
    return Population(
        vertices=(vertices + vertices[:, mirror] * REFLECTION) / 2,
        joints=(joints + joints[:, MIRRORED_JOINTS] * REFLECTION) / 2,
        faces=faces,
        weights=weights,
        coco_regressor=coco / coco.sum(axis=1, keepdims=True),
        mirror=mirror,
    )


def _matching(labels: list[str], patterns: list[str] | tuple[str, ...]) -> list[str]:
    return [label for pattern in patterns for label in fnmatch.filter(labels, pattern)]


def _draw_adults(model: anny.Anny, count: int) -> tuple[np.ndarray, np.ndarray]:
    torch.manual_seed(0)
    ages = torch.distributions.Uniform(*torch.tensor([18.0, 75.0], dtype=model.dtype))
    distribution = SimpleShapeDistribution(model, morphological_age_distribution=ages)
    details = _matching(list(model.local_change_labels), VARIED_DETAILS)
    vertices, heads = [], []
    for _ in range(count // 50):
        _, phenotypes = distribution.sample(50)
        gender = phenotypes["gender"]
        phenotypes["gender"] = 0.4 * gender + 0.6 * (gender > 0.5)  # into the outer fifths of its range
        changes = {name: 0.25 * torch.randn(50, dtype=model.dtype) for name in details}
        with torch.no_grad():
            output = model(phenotype_kwargs=phenotypes, local_changes_kwargs=changes)
        vertices.append(output["rest_vertices"].numpy())
        heads.append(output["rest_bone_heads"].numpy())
    return np.concatenate(vertices) @ Y_UP_FROM_Z_UP.T, np.concatenate(heads) @ Y_UP_FROM_Z_UP.T


def _largest_component(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drops the eyeballs and the tongue; returns the remaining vertices and their renumbered faces."""
    edges = coo_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())))
    _, component = connected_components(edges, directed=False)
    kept = np.flatnonzero(component == np.bincount(component).argmax())
    return kept, np.searchsorted(kept, faces[np.isin(faces[:, 0], kept)])


def _bone_table(labels: list[str], column: int) -> np.ndarray:
    """Returns a column of `BONES` as a (24, bones) matrix of zeros and ones."""
    table = np.zeros((24, len(labels)))
    for joint, entry in BONES.items():
        for row, patterns in ((joint, entry[column]), (MIRRORED_JOINTS[joint], entry[column].replace(".L", ".R"))):
            table[row] = np.isin(labels, _matching(labels, patterns.split()))
    return table


def _four_largest(weights: np.ndarray, mirror: np.ndarray) -> np.ndarray:
    weights = weights + weights[mirror][:, MIRRORED_JOINTS]
    # A strict comparison with the fifth drops both of a tied left and right pair, which keeps the symmetry.
    weights = np.where(weights > np.sort(weights, axis=1)[:, -5:-4], weights, 0)
    return weights / weights.sum(axis=1, keepdims=True)


def _t_pose(joints: np.ndarray, across_knuckles: np.ndarray) -> np.ndarray:
    """Returns the local rotations that take Anny's A pose to a T pose with the palms down and the legs closed."""
    x, y, z = np.eye(3)
    upper_arm, forearm, hand, thigh, shin = (joints[end] - joints[PARENTS[end]] for end in (18, 20, 22, 4, 7))
    elbow_axis = np.cross(forearm, upper_arm)

    def aligned(targets: list[np.ndarray], sources: list[np.ndarray]) -> Rotation:
        return Rotation.align_vectors(targets, sources, weights=[np.inf, 1])[0]

    def closed(bone: np.ndarray) -> Rotation:
        return Rotation.from_rotvec(-np.arctan2(bone[0], -bone[1]) * z)

    left = {1: closed(thigh), 4: closed(shin), 13: Rotation.from_rotvec(np.radians(10) * z)}
    # The elbow's hinge ends up vertical, so that it bends forwards as motion capture expects.
    left[16] = aligned([x, y], [upper_arm, elbow_axis])
    left[18] = aligned([x, y], [forearm, elbow_axis])
    left[20] = left[22] = aligned([x, z], [hand, across_knuckles])
    world = np.tile(np.eye(3), (24, 1, 1))
    for joint, rotation in left.items():
        world[joint] = rotation.as_matrix()
        world[MIRRORED_JOINTS[joint]] = world[joint] * np.outer(REFLECTION, REFLECTION)
    return np.concatenate([world[:1], world[list(PARENTS[1:])].mT @ world[1:]])
