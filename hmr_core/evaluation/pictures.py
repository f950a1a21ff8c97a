"""A report's pictures, drawn from the stored predictions: the first scenes' overlays, and the best and worst frames."""

import base64
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from hmr_core.data.inspection.findings import BONE_ENDS
from hmr_core.evaluation.benchmark import Benchmark, Details
from hmr_core.evaluation.joints import labelled_points
from hmr_core.evaluation.ledger import divided
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.evaluation.predictions import ResultsFile
from hmr_core.evaluation.report import Picture
from hmr_core.evaluation.wording import metric_of
from hmr_core.geometry.affine import Image
from hmr_core.pipeline import draw_scene, save_overlay
from hmr_core.prefetch import prefetch
from hmr_core.scene import Keypoints, People, Scene, View
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO, SUPERSET

_IN_GALLERY, _OF_MISSES = 4, 2
_LARGEST = (1200, 400)
_TRUE, _PREDICTED = (60, 230, 90), (255, 150, 30)


class Illustrator:
    """Draws what it can. Stored predictions are scored without the images, and some come without meshes."""

    def __init__(self, benchmark: Benchmark, results: ResultsFile) -> None:
        self._benchmark, self._results, contents = benchmark, results, benchmark.contents
        self._poser = Poser(contents.body) if contents.body and contents.placed else None

    def write_overlays(self, folder: Path, count: int) -> None:
        def write(index: int) -> None:
            if found := self._read(index):
                scene, people = found
                save_overlay(folder, *(self._meshes(scene, people) or self._skeletons(scene, people)))

        for _ in prefetch(write, range(min(count, len(self._benchmark.scenes))), ahead=2):
            pass

    def pictures(self, details: Details) -> list[Picture]:
        pictures = []
        for gallery, index, verdict in self._choose(details):
            if found := self._read(index):
                halves = [half[1] for half in (self._skeletons(*found), self._meshes(*found)) if half]
                source, frame = self._benchmark.source_of(found[0])
                name = source if not self._benchmark.contents.rig else f"{source}, frame {frame}"
                name = f"Scene {frame}" if self._benchmark.contents.rig and self._benchmark.unit == "scenes" else name
                pictures.append(Picture(f"{name}: {verdict}", _embedded(np.hstack(halves)), gallery))
        return pictures

    def _choose(self, details: Details) -> Iterator[tuple[str, int, str]]:
        """Yields each picture's gallery, scene and verdict. Sequences take turns, since neighbouring frames agree."""
        errors, metric = self._benchmark.errors(), metric_of(details.ranked_by, self._benchmark.wording)
        counted = ~np.isnan(errors.people.get("found", np.zeros(len(errors.scene))))
        people, found = errors.per_scene(counted), errors.per_scene(~np.isnan(details.ranking))
        value = divided(errors.per_scene(details.ranking), found)
        cost, missed = -value if metric.higher_is_better else value, people - found
        galleries = {
            "The best frames": (np.where(missed > 0, np.nan, cost), min(_IN_GALLERY, (len(cost) + 1) // 2)),
            "The worst frames": (-cost, _IN_GALLERY),
            "The frames with most people missed": (np.where(missed > 0, -missed, np.nan), _OF_MISSES),
        }
        taken = np.zeros(len(cost), bool)
        for gallery, (merit, count) in galleries.items():
            order = np.argsort(merit, kind="stable")
            order = order[~np.isnan(merit[order]) & ~taken[order]]
            firsts = np.sort(np.unique(errors.group[order], return_index=True)[1])
            for scene in order[sorted([*dict.fromkeys([*firsts[:count], *range(min(count, len(order)))])][:count])]:
                taken[scene] = True
                score = f"{metric.label} {metric.text(value[scene])}, " if found[scene] else ""
                yield gallery, errors.arrival[scene], f"{score}{found[scene]:.0f} of {people[scene]:.0f} matched"

    def _read(self, index: int) -> tuple[Scene, People] | None:
        scene = self._benchmark.scenes[int(index)]
        try:
            scene = dataclasses.replace(scene, views=tuple(view.loaded() for view in scene.views))
        except InputError:
            return None
        return scene, self._results.people(scene, *self._benchmark.source_of(scene))

    def _meshes(self, scene: Scene, people: People) -> tuple[str, Image] | None:
        camera = scene.views[0].camera
        if not self._poser or not (self._benchmark.contents.rig or people.intrinsics is not None or camera):
            return None
        vertices = self._poser.vertices((rotations_of(people.global_orient, people.body_pose), people.betas))
        people = dataclasses.replace(
            people, vertices=np.nan_to_num(vertices + people.transl[:, None], posinf=0, neginf=0)
        )
        if camera and people.intrinsics is None and not self._benchmark.contents.rig:
            people = dataclasses.replace(people, intrinsics=np.tile(camera.intrinsics, (len(people), 1, 1)))
        return draw_scene(scene, people, self._poser.body.faces)

    def _skeletons(self, scene: Scene, people: People) -> tuple[str, Image]:
        def marked(number: int, view: View) -> View:
            image = np.array(view.load(), order="C")
            in_world = self._benchmark.contents.rig and view.camera
            found = view.camera.project(people.keypoints3d) if view.camera and in_world else people.pixels
            for _, sighting in scene.sighted(number):
                _draw_bones(image, sighting.keypoints, _TRUE)
            for points in found:
                _draw_bones(image, Keypoints(COCO, points, np.isfinite(points).all(1)), _PREDICTED)
            return dataclasses.replace(view, load=lambda: image)

        views = tuple(marked(number, view) for number, view in enumerate(scene.views))
        return draw_scene(dataclasses.replace(scene, views=views), None, np.zeros((0, 3), int))


def _draw_bones(image: Image, keypoints: Keypoints | None, colour: tuple[int, int, int]) -> None:
    bones = labelled_points(keypoints, SUPERSET, 2)[BONE_ENDS]
    bones = np.rint(bones[np.isfinite(bones).all((1, 2))].clip(-1e5, 1e5)).astype(np.int32)
    cv2.polylines(image, list(bones), False, colour, max(1, round(len(image) / 200)), cv2.LINE_AA)


def _embedded(image: Image) -> str:
    factor = min(_LARGEST[0] / image.shape[1], _LARGEST[1] / len(image), 1.0)
    size = max(round(image.shape[1] * factor), 1), max(round(len(image) * factor), 1)
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)[..., ::-1]
    return base64.b64encode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()).decode()
