"""Showing a single-view method, which knows upright people, the views of cameras that lie on their sides or hang."""

import dataclasses

import numpy as np

from hmr_core.geometry.affine import Affine
from hmr_core.scene import People, Predictor, Scene, View
from lmt_jax.visibility import look_once


def look_upright(single_view: Predictor, scene: Scene, *, with_cameras: bool = True) -> list[People]:
    """Returns the people in each view, with their keypoints and vertices as that view has them.

    A rolled view is shown both as it is and turned upright, and the surer answer is kept, because the calibration or
    the up axis may be wrong, and stored meshes were made of the view as it is.
    """
    views = [view if with_cameras else dataclasses.replace(view, camera=None) for view in scene.views]
    found = look_once(single_view, scene, views)
    for index, (view, camera) in enumerate(zip(views, scene.cameras(), strict=True)):
        right, down, _ = camera.rotation @ scene.up
        if quarters := round(np.arctan2(right, -down) / (np.pi / 2)) % 4:
            people = _look_turned(single_view, scene, view, quarters)
            if people.score.max(initial=0) > found[index].score.max(initial=0):
                found[index] = people
    return found


def _look_turned(single_view: Predictor, scene: Scene, view: View, quarters: int) -> People:
    """Turns a view anticlockwise, and what is found in it back again. The bodies' parameters stay turned."""
    roll = np.linalg.matrix_power(np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]), quarters)
    turned = View.of(np.ascontiguousarray(np.rot90(view.load(), quarters)), view.source)
    before, after = ((np.array(size) - 1) / 2 for size in (view.size, turned.size))
    pixels = Affine.shift(*-before).then(Affine(roll)).then(Affine.shift(*after))
    if camera := view.camera:
        camera = dataclasses.replace(
            camera,
            intrinsics=pixels.matrix @ camera.intrinsics @ roll.T,
            size=turned.size,
            rotation=roll @ camera.rotation,
            translation=roll @ camera.translation,
        )
    (people,) = look_once(single_view, scene, [dataclasses.replace(turned, camera=camera)])
    return dataclasses.replace(
        people,
        keypoints2d=pixels.inverse().apply(people.pixels),
        keypoints3d=people.keypoints3d @ roll,
        vertices=None if people.vertices is None else people.vertices @ roll,
    )
