"""The meshes' projected keypoints, scored against COCO or a file in its format."""

from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.coco import CocoScenes
from hmr_core.data.datasets import Dataset
from hmr_core.data.datasets.cache import digest, file_states
from hmr_core.data.datasets.coco import read_file
from hmr_core.evaluation.average_precision import MAX_DETECTIONS, average_precision, detections_column
from hmr_core.evaluation.benchmark import Benchmark, Details, Items
from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.ledger import Errors, Rows, Score
from hmr_core.evaluation.matching import match_one_to_one, similarities
from hmr_core.scene import People, Scene


class CocoBenchmark(Benchmark):
    """OKS average precision on every photo.

    Args:
        data: A JSON file, or the dataset.
        images: The folder of that file's photos, if not its own.
        require_images: False for stored predictions, which are scored without.
    """

    unit = "photos"

    def __init__(
        self,
        data: Path | Dataset,
        images: Path | None = None,
        *,
        contents: Contents | None = None,
        require_images: bool = True,
    ) -> None:
        if isinstance(data, Dataset):
            dataset = data
        elif require_images or not data.is_file():
            dataset = CocoScenes(data, images)
        else:
            table, state = read_file(data).ordered(), digest(file_states([data.absolute()]))
            dataset = Dataset(data.name, "", table, images or data.parent, state)
        self._facts = {"data": str(dataset.root if data is dataset else data)}
        self._facts |= {"split": dataset.split, "labels": dataset.notes["labels"]} if dataset.split else {}
        title = f"COCO keypoints: {self._facts.get('labels', dataset.name)}"
        options = {"benchmark": "coco", "data": dataset.digest}
        super().__init__(title, dataset, {dataset.name: []}, options, contents or Contents(None))
        # Equal scores rank by image id, as in pycocotools.
        self._places = {source.decode(): row for row, source in enumerate(dataset.table.views.source.tolist())}

    def protocol(self) -> dict[str, Any]:
        scenes = self.errors().scenes
        source = "regressed from each mesh and projected into the original photo"
        return {
            "benchmark": "coco",
            **self._facts,
            "images": len(self.scenes),
            "people": int(scenes["people"].sum()),
            "detections": int(scenes["detections"].sum()),
            "keypoints": f"COCO's 17, {source if self.contents.body else 'as the results give them'}",
            "matching": f"COCO's: greedy by score and one to one, on the best {MAX_DETECTIONS} detections of a photo",
            "ignored": "detections that match a crowd or a person without keypoints; and, in photos that may not list "
            "everyone, unmatched detections whose keypoints' box overlaps no labelled person's box",
            "images_that_may_not_list_everyone": int(scenes["partly_listed"].sum()),
            "hints": "none",
        }

    def details(self) -> Details:
        return Details("mean_oks", self.errors().people["oks"])

    def _rank(self, scene: Scene) -> int:
        return self._places[scene.views[0].source]

    def _rows(self, items: Items) -> Rows:
        judged, each = detections_column(items), [_similarity_of_each(*item) for item in items]
        scenes = dict(zip(("hits", "detections", "people"), np.array([one.counts() for one in judged]).T, strict=True))
        scenes |= {"judged": judged, "partly_listed": np.array([not s.views[0].all_people_listed for s, _ in items])}
        return Rows(np.repeat(np.arange(len(items)), list(map(len, each))), {"oks": np.concatenate(each)}, scenes)

    def _scores(self, errors: Errors) -> dict[str, Score]:
        scenes = errors.scenes
        return average_precision(errors) | {
            "recall": errors.ratio(scenes["hits"], scenes["people"], empty=0.0),
            "precision": errors.ratio(scenes["hits"], scenes["detections"], empty=0.0),
            "mean_oks": errors.ratio(errors.per_scene(errors.people["oks"]), scenes["people"], empty=0.0),
        }


def _similarity_of_each(scene: Scene, people: People) -> np.ndarray:
    """Returns the OKS of everyone who has keypoints, matched one to one; NaN for whoever is left over."""
    table = similarities(people.pixels, [sighting for _, sighting in scene.sighted(0) if sighting.keypoints])
    rows, columns = match_one_to_one(table, threshold=0)
    values = np.full(table.shape[1], np.nan)
    values[columns] = table[rows, columns]
    return values
