"""A contact sheet: labels drawn over their images."""

import cv2
import numpy as np

from hmr_core.data.inspection.findings import BONE_ENDS
from hmr_core.data.inspection.sample import Sample
from hmr_core.data.truth import Truth
from hmr_core.geometry.affine import Affine, Image
from hmr_core.render.mosaic import arrange, label
from hmr_core.render.rasteriser import rasterise
from hmr_core.scene import Scene, View
from smpl_jax.skeletons import SUPERSET

LEGEND = "left is red and right blue; crosses are the 3D labels, reprojected"
_TILES = 20
_SIDES = {"left": (255, 60, 60), "right": (60, 140, 255)}
_COLOURS = [_SIDES.get(joint.partition("_")[0], (255, 230, 60)) for joint in SUPERSET.joints]
_MESH, _BOX, _IGNORED = np.array([[[210.0, 215.0, 225.0]]]), (90, 255, 120), (160, 160, 160)


def contact_sheet(sample: Sample, truth: Truth | None) -> Image:
    """Draws one view of each of the sample's first scenes, taking a rig's cameras in turn."""
    shown = [(scene, scene.views[number % len(scene.views)]) for number, scene in enumerate(sample.scenes[:_TILES])]
    (width, height), tiles = arrange([view.size for _, view in shown])
    sheet = np.zeros((height, width, 3), np.uint8)
    for (scene, view), (left, top, size) in zip(shown, tiles, strict=True):
        affine = Affine.resize(view.size, size)
        tile = affine.warp(view.load(), size)
        if truth:
            _draw_meshes(tile, scene, view, affine, truth)
        for region in view.ignore:
            _draw_box(tile, affine.apply_to_boxes(region.box), _IGNORED)
        for row in (row for row, own in enumerate(sample.views) if own is view):
            _draw_box(tile, affine.apply_to_boxes(sample.boxes[row]), _BOX)
            _draw_joints(tile, affine.apply(sample.pixels[row]), affine.apply(sample.projected[row]))
        label(tile, view.source[-48:])
        sheet[top : top + size[1], left : left + size[0]] = tile
    return sheet


def _draw_meshes(tile: Image, scene: Scene, view: View, affine: Affine, truth: Truth) -> None:
    for person, _ in scene.sighted(scene.views.index(view)):
        if view.camera and person.body and person.absolute and (person.body.placed or person.keypoints3d):
            camera, mesh = view.camera.warped(affine, (tile.shape[1], tile.shape[0])), truth.vertices(person)
            assert mesh is not None
            fragments = rasterise(mesh[None], truth.body(person.body).faces, camera)
            fragments.paint(tile, _MESH, -camera.rotation[2], ambient=0.3, opacity=0.6)


def _draw_box(tile: Image, box: np.ndarray, colour: tuple[int, int, int]) -> None:
    first, last = _whole(box.reshape(2, 2))
    cv2.rectangle(tile, first, last, colour)


def _draw_joints(tile: Image, pixels: np.ndarray, projected: np.ndarray) -> None:
    labelled = np.isfinite(pixels[:, 0])
    for ends in BONE_ENDS[labelled[BONE_ENDS].all(1)]:
        start, end = _whole(pixels[ends])
        cv2.line(tile, start, end, _COLOURS[ends[0]], 1, cv2.LINE_AA)
    for point in _whole(projected[np.isfinite(projected[:, 0])]):
        cv2.drawMarker(tile, point, (255, 255, 255), cv2.MARKER_CROSS, 9)
    for joint, point in zip(np.flatnonzero(labelled), _whole(pixels[labelled]), strict=True):
        cv2.circle(tile, point, 2, _COLOURS[joint], -1, cv2.LINE_AA)


def _whole(points: np.ndarray) -> list[list[int]]:
    return np.rint(points.clip(-1e5, 1e5)).astype(int).tolist()
