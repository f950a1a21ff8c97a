"""Dresses a posed body: cloth that stands off the skin, hair, hats, shoes, skirts and bags."""

import numpy as np
import scipy.sparse
from jaxtyping import Float

from hmr_core.data.synthetic.lifelike import atlas
from hmr_core.data.synthetic.lifelike.atlas import BACK, FRONT, HEAD
from hmr_core.data.synthetic.lifelike.painting import Look, paint_person
from hmr_core.data.synthetic.lifelike.shapes import Figure, Mesh, ball, joined, sheet
from hmr_core.render.rasteriser import vertex_normals
from smpl_jax import BodyModel
from smpl_jax.skeletons import COCO, SMPL

_SIDES = ((1, "left"), (-1, "right"))
_AROUND = np.linspace(-np.pi, np.pi, 25)
_RING_HEIGHTS = np.arange(0.08, -0.86, -0.06)
_KNUCKLES = 0.765


class Tailor:
    """Knows one body's surface, in the open body's measurements whichever body it is."""

    def __init__(self, body: BodyModel) -> None:
        self._faces = np.array(body.faces, np.uint32)
        rest = self._rest = _as_open_body(body)
        x, y, z = rest.T
        normals = _unit(vertex_normals(rest, self._faces))
        joint = np.array(SMPL.joints)[np.asarray(body.skinning_weights).argmax(1)]
        members = {"head": y > 0.6, "chest": (np.abs(x) < 0.14) & (y > 0.2) & (y < 0.46), "hips": np.abs(y) < 0.1}
        for side, name in _SIDES:
            members[f"{name}_foot"] = (side * x > 0) & (y < -0.885)
            members[f"{name}_hand"] = np.isin(joint, [f"{name}_wrist", f"{name}_hand"])
        self._members = {name: np.flatnonzero(chosen) for name, chosen in members.items()}
        padded = np.column_stack([rest, np.ones(len(rest), np.float32)])
        self._solvers = {name: np.linalg.pinv(padded[rows]) for name, rows in self._members.items()}

        self._corners = _corners(rest, self._faces)
        self._on_front = tuple(FRONT.pixels(rest[:, :2]).astype(int).clip(0, np.subtract(FRONT.panel[2:], 1)).T[::-1])
        self._head = np.flatnonzero((y > 0.56) & ~((np.abs(x) > 0.073) & (y < 0.66)))  # hair does not move ears
        self._on_head = tuple(HEAD.pixels(_unrolled(rest[self._head])).astype(int).clip(0, (223, 129)).T[::-1])
        self._drape = _drape(rest, self._faces, normals)
        self._drape += np.interp(y, (-0.85, -0.7, -0.5, -0.25), (0.018, 0.016, 0.008, 0)).astype(np.float32)
        self._slack = np.interp(y, (0.3, 0.48), (1, 0.5)).astype(np.float32)  # cloth lies close on the shoulders
        waves = np.random.default_rng(0).normal(0, 28, (3, 16)).astype(np.float32)
        self._ripples = np.sin(rest @ waves).T / 3
        self._rings = np.array([_ring(rest, height) for height in _RING_HEIGHTS])
        self._sockets = np.flatnonzero((np.hypot(np.abs(x) - 0.031, y - 0.65) < 0.019) & (z > 0.09) & (z < 0.138))
        girth = np.asarray(body.shape_directions)[:, 0] * np.sign(x)[:, None]
        hips, shoulders = (np.abs(y + 0.08) < 0.04) & (np.abs(x) > 0.14), (y > 0.4) & (np.abs(np.abs(x) - 0.2) < 0.04)
        self._femininity = (girth * hips[:, None]).sum(0) / max(hips.sum(), 1)
        self._femininity -= (girth * shoulders[:, None]).sum(0) / max(shoulders.sum(), 1)

    def dress(
        self, rng: np.random.Generator, vertices: Float[np.ndarray, "vertices 3"], betas: Float[np.ndarray, " betas"]
    ) -> Figure:
        look = paint_person(rng, self._femininity @ betas + rng.normal(0, 0.003) > 0)
        frames = {name: solver @ vertices[self._members[name]] for name, solver in self._solvers.items()}
        hatted = rng.random() < 0.27
        volume = 0.003 if hatted else rng.uniform(0.008, 0.022) if look.long_hair else 0.003 * 8 ** rng.random()
        meshes = [Mesh(self._surface(rng, vertices, frames, look, volume), self._faces, self._corners)]
        if look.long_hair:
            meshes.append(_long_hair(rng, frames, volume))
        if hatted:
            meshes += [sheet(_moved(piece, frames["head"]), atlas.HAT) for piece in _hat(rng)]
        if look.shoes:
            meshes += [sheet(_moved(_shoe(side), frames[f"{name}_foot"]), atlas.SHOE) for side, name in _SIDES]
        if look.hem:
            meshes.append(self._skirt(rng, meshes[0].vertices, frames["hips"], look.hem))
        if look.hood:
            meshes.append(sheet(_moved(ball() * (0.11, 0.075, 0.075) + (0, 0.5, -0.035), frames["chest"]), atlas.HOOD))
        if look.backpack:
            pack = ball(0.6) * rng.uniform((0.13, 0.17, 0.06), (0.17, 0.25, 0.11)) + (0, 0.24, -0.15)
            meshes.append(sheet(_moved(pack, frames["chest"]), atlas.BAG))
        elif rng.random() < 0.07:
            bag = ball(0.4) * rng.uniform((0.04, 0.08, 0.1), (0.06, 0.15, 0.18)) + (rng.choice([-0.24, 0.24]), -0.05, 0)
            meshes.append(sheet(_moved(bag, frames["hips"]), atlas.BAG))
        return Figure(joined(meshes), look.texture, len(self._faces))

    def _surface(self, rng: np.random.Generator, body: np.ndarray, frames: dict, look: Look, hair: float) -> np.ndarray:
        """Returns the body's vertices, moved out to the cloth and hair, with curled fingers and no toes in shoes."""
        vertices = np.array(body, np.float32, order="C")
        looseness = look.texture[..., 3][self._on_front] * np.float32(1 / 255)
        ripple = rng.standard_normal(len(self._ripples), np.float32) @ self._ripples
        offset = (2.5 * looseness).clip(0, 1) * self._drape + looseness * self._slack * (0.024 + 0.006 * ripple)
        tufts = 1 + 0.25 * ripple[self._head]
        offset[self._head] = hair * tufts * (look.scalp[self._on_head] / 127.5 - 1).clip(0)
        vertices += offset[:, None] * _unit(vertex_normals(vertices, self._faces))
        vertices[self._sockets] += (0.138 - self._rest[self._sockets, 2:]) * frames["head"][2]
        for side, name in _SIDES:
            rows = self._members[f"{name}_hand"]
            vertices[rows] += _curl(self._rest[rows], side, rng.uniform(8, 38)) @ frames[f"{name}_hand"][:3]
            if look.shoes:
                rows = self._members[f"{name}_foot"]
                inward = (np.array([0.115 * side, -0.91, 0.03]) - self._rest[rows]) * (self._rest[rows, 1:2] < -0.9)
                vertices[rows] += 0.4 * inward @ frames[f"{name}_foot"][:3]
        return vertices

    def _skirt(self, rng: np.random.Generator, vertices: np.ndarray, hips: np.ndarray, hem: float) -> Mesh:
        """Wraps rings around both legs at once, wherever they are."""
        rings = vertices[self._rings[hem < _RING_HEIGHTS]]
        centres = rings.mean(1, keepdims=True)
        left = _unit(hips[:1])
        forward = _unit(np.cross(np.gradient(centres[:, 0], axis=0), left))[:, None]
        outward = np.sin(_AROUND)[:, None] * left + np.cos(_AROUND)[:, None] * forward
        nearness = np.exp(outward @ (rings - centres).swapaxes(1, 2) / 0.025)
        hull = nearness @ rings / nearness.sum(-1, keepdims=True)
        fall = np.linspace(0, 1, len(rings))[:, None] * rng.uniform(0.01, 0.07) * (1 + 0.4 * np.cos(8 * _AROUND))
        return sheet(hull + outward * (0.02 + fall[..., None]), atlas.SKIRT)


def _as_open_body(body: BodyModel) -> np.ndarray:
    """Returns the rest vertices, stretched so that their landmarks lie where the open body's do."""
    rest = body()
    (x, y, z), joints = np.asarray(rest.vertices).T, dict(zip(SMPL.joints, np.asarray(rest.joints), strict=True))
    nose, eye = np.asarray(body.keypoints(rest, "coco"))[[COCO.index("nose"), COCO.index("left_eye")]]
    pelvis, shoulder = joints["pelvis"], joints["left_shoulder"]
    heights = np.sort([y.min(), joints["left_knee"][1], pelvis[1], shoulder[1], eye[1], y.max()])
    across = (x - pelvis[0]) * 0.672 / (joints["left_wrist"][0] - pelvis[0])
    up = np.interp(y, heights, (-0.946, -0.434, 0, 0.436, 0.651, 0.762))
    forward = z + np.interp(up, (0, 0.436, 0.54), (-pelvis[2], 0.031 - shoulder[2], 0.166 - nose[2]))
    return np.column_stack([across, up, forward]).astype(np.float32)


def _unrolled(points: np.ndarray) -> np.ndarray:
    """Returns places on the head's chart. On the face they depend on x alone, so eye sockets do not bend the eyes."""
    return np.stack([0.07 * np.arctan2(points[..., 0], points[..., 2].clip(None, 0.11) - 0.05), points[..., 1]], -1)


def _corners(rest: np.ndarray, faces: np.ndarray) -> np.ndarray:
    points = rest[faces]
    centre = points.mean(1, keepdims=True)
    x, y, z = centre.transpose(2, 0, 1)
    is_front = (z > np.where(y > 0.45, 0.02, 0.035))[..., None]
    doll = FRONT.pixels(points[..., :2] * np.where(is_front, 1, (-1, 1))).clip(0, np.subtract(FRONT.panel[2:], 2))
    doll += np.where(is_front, FRONT.panel[:2], BACK.panel[:2])
    unrolled = _unrolled(points)
    unrolled[..., 0] = np.where(z < 0.05, np.copysign(unrolled[..., 0], x), unrolled[..., 0])  # the seam at the back
    head = HEAD.pixels(unrolled).clip(0, np.subtract(HEAD.panel[2:], 2)) + HEAD.panel[:2]
    on_head, on_arm = (y > 0.555) | ((y > 0.525) & (z > 0.09)), (np.abs(x) > 0.2) & (y > 0.3)

    # Folds run around each limb: they are laid out by the angle about it, and the distance along it.
    px, py, pz = points.transpose(2, 0, 1)
    sideways = np.where(on_arm, py - 0.436, px - np.where(y < -0.13, np.copysign(0.11, x), 0))
    angle = np.arctan2(sideways, pz - 0.035)
    angle += 2 * np.pi * np.round((angle[:, :1] - angle) / (2 * np.pi))
    around = angle * np.where(on_arm, 0.05, np.where(y < -0.13, 0.07, 0.13)) + 0.3 * np.sign(x) * (y < -0.13)
    folds = np.stack([around, np.where(on_arm, px, py)], -1)
    return np.concatenate([np.where(on_head[..., None], head, doll), folds], -1).astype(np.float32)


def _drape(rest: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Returns how far from the skin a cloth lies that bridges the body's hollows."""
    edges = faces.ravel(), np.roll(faces, 1, 1).ravel()
    linked = scipy.sparse.csr_array((np.ones(faces.size, np.float32), edges), (len(rest), len(rest)))
    count = linked.sum(1).clip(1)[:, None]
    offset = np.zeros((len(rest), 1), np.float32)
    for _ in range(250):
        cloth = rest + offset * normals
        offset = (offset + 0.7 * ((linked @ cloth / count - cloth) * normals).sum(1, keepdims=True)).clip(-0.007, 0.025)
    return offset[:, 0] + 0.005


def _ring(rest: np.ndarray, height: float) -> np.ndarray:
    """Returns the outermost vertices of each leg at a height, all the way round."""
    reach = rest[:, ::2] @ np.stack([np.sin(_AROUND[:-1:2]), np.cos(_AROUND[:-1:2])]) - 4 * np.abs(
        rest[:, 1:2] - height
    )
    return np.concatenate([np.where(side * rest[:, :1] > 0, reach, -np.inf).argmax(0) for side, _ in _SIDES])


def _curl(hand: np.ndarray, side: int, curvature: float) -> np.ndarray:
    """Returns the displacements that bend the fingers towards the palm."""
    length, radius = (side * hand[:, 0] - _KNUCKLES).clip(0), 1 / curvature + hand[:, 1] - 0.43
    angle = curvature * length
    return np.column_stack([side * (radius * np.sin(angle) - length), radius * (np.cos(angle) - 1), 0 * angle])


def _long_hair(rng: np.random.Generator, frames: dict, volume: float) -> Mesh:
    if rng.random() < 0.3:  # a bun or a ponytail
        length = rng.uniform(0.04, 0.13)
        return sheet(_moved(ball() * (0.038, length, 0.038) + (0, 0.73 - length, -0.06), frames["head"]), atlas.HAIR)
    parting = rng.uniform(0.85, 1.35)
    angle = np.linspace(parting, 2 * np.pi - parting, 21)
    y = 0.74 - np.linspace(0, 1, 9)[:, None] * rng.uniform(0.17, 0.42) * rng.normal(1, 0.04, len(angle))
    width = np.interp(y, (0.3, 0.52, 0.66, 0.7, 0.74), (0.08, 0.095, 0.084, 0.075, 0.045)) + volume
    depth = np.interp(y, (0.4, 0.55, 0.66, 0.7, 0.74), (0.15, 0.115, 0.104, 0.097, 0.065)) + volume
    grid = np.stack([width * np.sin(angle), y, 0.055 + depth * np.cos(angle)], -1)
    hanging = ((0.6 - y) / 0.16).clip(0, 1)[..., None]
    return sheet((1 - hanging) * _moved(grid, frames["head"]) + hanging * _moved(grid, frames["chest"]), atlas.HAIR)


def _hat(rng: np.random.Generator) -> list[np.ndarray]:
    """Returns a cap, a brimmed hat, or a helmet or woollen hat."""
    kind = rng.random()
    size = rng.uniform(1, 1.15) if kind > 0.65 else 1.0
    pieces = [ball(0.85, 0.53) * (0.086 * size, 0.088 * size, 0.112 * size) + (0, 0.69, 0.055)]
    if kind < 0.45:
        peak = ball() * (0.075, 0.006, 0.085)
        pieces.append(peak - (4 * peak[..., :1] ** 2 + 0.25 * peak[..., 2:]) * (0, 1, 0) + (0, 0.685, 0.16))
    elif kind < 0.65:
        pieces.append(ball() * (rng.uniform(1, 1.5) * np.array([0.12, 0.006, 0.14])) + (0, 0.69, 0.06))
    tipped = rng.uniform(0.05, 0.3)
    return [piece + tipped * (piece[..., 2:] - 0.04) * (0, 1, 0) for piece in pieces]


def _shoe(side: int) -> np.ndarray:
    shoe = ball(0.7) * (0.052, 0.046, 0.145)
    shoe[..., 1] = (shoe[..., 1] + 0.046) * np.interp(shoe[..., 2], (-0.04, 0.12), (1.1, 0.58))
    return shoe + np.array([0.116 * side, -0.95, 0.082])


def _moved(points: np.ndarray, frame: Float[np.ndarray, "4 3"]) -> np.ndarray:
    return points @ frame[:3] + frame[3]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-30)[:, None]
