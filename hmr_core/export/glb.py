"""People as skinned, animated meshes in one GLB file, with their cameras."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from hmr_core.export.gltf import INDEX_DATA, VERTEX_DATA, Document
from hmr_core.export.recording import Source, Stage
from hmr_core.export.tracks import Track, bone_offsets, rest_joints
from hmr_core.geometry.camera import NEAR, Camera
from hmr_core.render.overlay import track_colour
from smpl_jax import BodyModel, vertex_normals
from smpl_jax.errors import InputError

INFLUENCES = 4
"""Joints to a vertex. Most readers ignore any more."""

MAX_BYTES = 2 * 1024**3
_GLTF_FROM_OPENCV = np.diag([1.0, -1, -1])


def write_glb(path: Path, scenes: Sequence[tuple[Source, list[Track]]], body: BodyModel, stage: Stage) -> None:
    """Writes a node for each source, which holds its cameras and skeletons, and one animation that moves them all."""
    tracks = [track for _, own in scenes for track in own]
    size = sum(24 * body.num_vertices + len(track) * (700 if track.changes_shape else 400) for track in tracks)
    if size > MAX_BYTES:
        raise InputError(
            f"These {len(tracks):,} people would make a GLB of over {MAX_BYTES // 1024**3} GB. Name a folder as "
            "--out, for a file per source, or choose with --source or --track."
        )
    document = Document()
    cast, roots = _Cast(document, body), []
    for source, own in scenes:
        children = [_add_camera(document, name, camera, stage) for name, camera in source.cameras.items()]
        for track in own:
            skeleton, mesh = cast.add(track)
            children.append(skeleton)
            roots.append(mesh)  # Readers disagree on what a skinned mesh's parents do to it.
        rate = own[0].rate if own else source.rate
        roots.append(document.add("nodes", name=source.name, children=children, extras={"frame_rate": rate}))
    if cast.channels:
        document.add("animations", name="motion", channels=cast.channels, samplers=cast.samplers)
    extras = {"unit": "m", "body": body.fingerprint.name, **stage.describe()}
    scene = document.add("scenes", nodes=roots, extras=extras)
    document.write(path, asset={"version": "2.0", "generator": "hmr-jax"}, scene=scene)


def strongest_influences(weights: Float[np.ndarray, "vertices joints"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each vertex's `INFLUENCES` heaviest joints, and their weights scaled to sum to 1."""
    joints = np.argsort(-weights, axis=1, kind="stable")[:, :INFLUENCES]
    kept = np.take_along_axis(weights, joints, axis=1).clip(min=0)
    return np.where(kept > 0, joints, 0).astype(np.uint8), kept / kept.sum(1, keepdims=True)


class _Cast:
    """Adds people, who share the body's faces and skinning weights."""

    def __init__(self, document: Document, body: BodyModel) -> None:
        self._document, self._body = document, body
        self._basis = np.asarray(body.rig.basis)
        self._shared: dict[str, int] = {}
        self.channels: list[dict[str, Any]] = []
        self.samplers: list[dict[str, Any]] = []

    def add(self, track: Track) -> tuple[int, int]:
        """Returns the node above the person's joints, and the node of their mesh."""
        document, body = self._document, self._body
        quaternions, offsets = (
            track.quaternions(),
            bone_offsets(body, track.betas if track.changes_shape else track.shape[None]),
        )
        first = document.count("nodes")
        joints = list(range(first, first + len(body.parents)))
        for joint, name in enumerate(body.skeleton.joints):
            document.add(
                "nodes",
                name=f"{track.name}_{name}",
                translation=(offsets[0, joint] if joint else track.pelvis[0]).tolist(),
                rotation=quaternions[0, joint].tolist(),
                children=[first + child for child, parent in enumerate(body.parents) if parent == joint],
            )
        skeleton = document.add("nodes", name=track.name, children=[first], extras={"track": track.number})
        if len(track) > 1:
            self._move(track, joints, quaternions, offsets)
        self._show(skeleton, track.spans)

        # The bind matrices only move each joint to the origin. They are stored column by column.
        unbind = np.tile(np.eye(4), (len(joints), 1, 1))
        unbind[:, 3, :3] = -rest_joints(body, track.shape)
        skin = document.add("skins", name=track.name, joints=joints, inverseBindMatrices=document.array(unbind))
        return skeleton, document.add("nodes", name=f"{track.name}_mesh", mesh=self._mesh(track), skin=skin)

    def _mesh(self, track: Track) -> int:
        document, faces = self._document, np.asarray(self._body.faces)
        if not self._shared:
            joints, weights = strongest_influences(np.asarray(self._body.skinning_weights, float))
            self._shared = {
                "JOINTS_0": document.array(joints, VERTEX_DATA),
                "WEIGHTS_0": document.array(weights, VERTEX_DATA),
            }
            self._indices = document.array(faces.ravel().astype(np.uint32), INDEX_DATA)
        # A person with a single pose keeps its correctives, in the mesh itself.
        bends = Rotation.from_rotvec(track.rotvecs[0, 1:]).as_matrix() - np.eye(3)
        features = np.concatenate([[1], track.shape, bends.ravel() if len(track) == 1 else []], dtype=np.float32)
        vertices = np.tensordot(features, self._basis[: len(features)], axes=1).T
        attributes = {
            "POSITION": document.array(vertices, VERTEX_DATA, bounds=True),
            "NORMAL": document.array(np.asarray(vertex_normals(vertices, faces)), VERTEX_DATA),
        }
        linear = (track_colour(track.number) / 255.0) ** 2.2
        surface = {"baseColorFactor": [*linear.tolist(), 1], "metallicFactor": 0, "roughnessFactor": 0.7}
        material = document.add("materials", name=track.name, pbrMetallicRoughness=surface)
        primitive = {"attributes": attributes | self._shared, "indices": self._indices, "material": material}
        return document.add("meshes", name=track.name, primitives=[primitive])

    def _move(self, track: Track, joints: list[int], quaternions: np.ndarray, offsets: np.ndarray) -> None:
        times, kept = np.unique(track.times.astype(np.float32), return_index=True)
        clock = self._document.array(times, bounds=True)
        self._animate(joints[0], "translation", clock, track.pelvis[kept])
        for joint, node in enumerate(joints):
            self._animate(node, "rotation", clock, quaternions[kept, joint])
            if joint and len(offsets) > 1:
                self._animate(node, "translation", clock, offsets[kept, joint])

    def _show(self, node: int, spans: np.ndarray) -> None:
        """glTF cannot animate visibility, so whoever is absent shrinks to a point."""
        # A little early, so that a player's rounding never hides someone in their first frame or shows them after.
        changes = (spans.ravel()[np.isfinite(spans.ravel())] * (1 - 1e-6) - 1e-3).clip(min=0).astype(np.float32)
        keys = {np.float32(0): 0.0} | {time: 1.0 - index % 2 for index, time in enumerate(changes)}
        if not all(keys.values()):
            clock = self._document.array(np.array(list(keys)), bounds=True)
            self._animate(node, "scale", clock, np.outer(list(keys.values()), np.ones(3)), "STEP")

    def _animate(self, node: int, path: str, clock: int, values: np.ndarray, interpolation: str = "LINEAR") -> None:
        self.channels.append({"sampler": len(self.samplers), "target": {"node": node, "path": path}})
        self.samplers.append({"input": clock, "output": self._document.array(values), "interpolation": interpolation})


def _add_camera(document: Document, name: str, camera: Camera, stage: Stage) -> int:
    """glTF's cameras have no lens, and look through the middle of the image."""
    yfov, aspect = field_of_view(camera)
    perspective = {"yfov": yfov, "aspectRatio": aspect, "znear": NEAR, "zfar": 1000}
    return document.add(
        "nodes",
        name=name,
        camera=document.add("cameras", name=name, type="perspective", perspective=perspective),
        translation=stage.place(camera.position).tolist(),
        rotation=Rotation.from_matrix(stage.rotation @ camera.rotation.T @ _GLTF_FROM_OPENCV).as_quat().tolist(),
    )


def field_of_view(camera: Camera) -> tuple[float, float]:
    """Returns the vertical angle in radians, and the view's width over its height."""
    across, down = np.abs(camera.size / camera.intrinsics.diagonal()[:2])
    return float(2 * np.arctan(down / 2)), float(across / down)
