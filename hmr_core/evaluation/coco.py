"""The meshes' projected keypoints, scored against a COCO-format file."""

from pathlib import Path
from typing import Any

from hmr_core.data.coco import CocoScenes
from hmr_core.evaluation.average_precision import MAX_DETECTIONS, AveragePrecision
from hmr_core.evaluation.benchmark import share
from hmr_core.evaluation.matching import match_one_to_one, similarities
from hmr_core.scene import People, Scene
from hmr_core.subjects import Seen


class CocoBenchmark:
    """OKS average precision on every photo of the file."""

    def __init__(self, annotations: Path, images: Path | None = None) -> None:
        self.scenes = CocoScenes(annotations, images)
        self.title = f"COCO keypoints: {self.scenes.name}"
        self.subjects: Seen = {self.scenes.name: []}
        self.wording: dict[str, tuple[str, str]] = {}
        self._annotations = annotations
        self._precision = AveragePrecision()
        self._similarity_sum, self._partly_listed = 0.0, 0

    def add(self, scene: Scene, people: People) -> None:
        self._precision.add(scene, people)
        table = similarities(people.pixels, [sighting for _, sighting in scene.sighted(0) if sighting.keypoints])
        self._similarity_sum += float(table[match_one_to_one(table, threshold=0)].sum())
        self._partly_listed += not scene.views[0].all_people_listed

    def metrics(self) -> dict[str, float | None]:
        hits, detections, people = self._precision.counts()
        return self._precision.metrics() | {
            "recall": share(hits, people),
            "precision": share(hits, detections),
            "mean_oks": share(self._similarity_sum, people),
        }

    def protocol(self) -> dict[str, Any]:
        _, detections, people = self._precision.counts()
        return {
            "benchmark": "coco",
            "data": str(self._annotations),
            "images": len(self.scenes),
            "people": people,
            "detections": detections,
            "keypoints": "COCO's 17, regressed from each mesh and projected into the original photo",
            "matching": f"COCO's: greedy by score and one to one, on the best {MAX_DETECTIONS} detections of a photo",
            "ignored": "detections that match a crowd or a person without keypoints; and, in photos that may not list "
            "everyone, unmatched detections whose keypoints' box overlaps no labelled person's box",
            "images_that_may_not_list_everyone": self._partly_listed,
            "hints": "none",
        }
