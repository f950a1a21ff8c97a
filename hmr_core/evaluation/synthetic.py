"""Generated scenes with poses of subjects that training never samples, scored in 3D from one view."""

from typing import Any

import numpy as np

from hmr_core.data.synthetic import LEVELS, VERSION, SyntheticScenes
from hmr_core.data.synthetic.generator import MIN_VISIBLE_SHARE
from hmr_core.evaluation.average_precision import average_precision, detections_column
from hmr_core.evaluation.batch import Batch
from hmr_core.evaluation.benchmark import Items
from hmr_core.evaluation.bodies import BodyMaker, Contents
from hmr_core.evaluation.depth_order import SAME_DEPTH, depth_by_feet, depth_pairs, has_hidden_feet
from hmr_core.evaluation.ledger import Errors, Rows, Score, measured_mean
from hmr_core.evaluation.matching import MIN_SIMILARITY
from hmr_core.evaluation.meshes import Columns, MeshBenchmark
from smpl_jax import BodyModel


class SyntheticBenchmark(MeshBenchmark):
    """Detection and mesh errors on a fixed list of scenes.

    Args:
        contents: For predictions that hold less than this body's parameters.
    """

    def __init__(
        self, body: BodyModel, level: str, count: int, seed: int = 0, *, contents: Contents | None = None
    ) -> None:
        self._source = scenes = SyntheticScenes(body, level, poses="held_out", seed=seed, count=count)
        super().__init__(
            f"Synthetic benchmark, version {VERSION}, level {level}",
            scenes,
            {scenes.name: list(scenes.prior.subjects)},
            {"benchmark": "synthetic", "version": VERSION, "level": level, "scenes": count, "seed": seed},
            BodyMaker(contents or Contents(body), "joints", body=body),
        )

    def protocol(self) -> dict[str, Any]:
        body = self.contents.body
        supplied = body and "h36m" in body.supplied_regressors and not body.fingerprint.is_open
        source = "J_regressor_h36m" if supplied else "the body's superset" if body else self.contents.regressor()
        return {
            **describe_scenes(self.options, self._source),
            **self._counts(),
            "matching": f"one to one at OKS {MIN_SIMILARITY} or more, by COCO's 17 keypoints and silhouette area",
            "ignored": f"people who show under {MIN_VISIBLE_SHARE:.0%} of their silhouette, and detections of them",
            "joints": f"the 14 of Human3.6M's protocol, from {source}",
            "root": "the regressed pelvis; 3D errors and baselines are averaged over matched people",
            "mean_pose": "the training subjects' mean pose and the mean shape, upright and facing the camera",
            "depth_order": "the share of matched pairs whose gaps in pelvis depth, true and predicted, agree in sign "
            f"or are both under {SAME_DEPTH:g} m",
            "hints": "the camera's intrinsics",
        }

    def _rows(self, items: Items) -> Rows:
        rows = super()._rows(items)
        return Rows(rows.scene, rows.people, {**rows.scenes, "judged": detections_column(items)})

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        match, scenes = self._match_in_image(batch)
        scenes |= self._named(depth_pairs(batch, match[None], (SAME_DEPTH,)))
        seen = [sighting for person in batch.persons if (sighting := person.sightings[0])]
        by_feet = depth_pairs(batch, match[None], (SAME_DEPTH,), np.array([depth_by_feet(own) for own in seen]))
        people = self._from_one_view(batch, match[None]) | {"pve": batch.vertex_errors(match, relative=True)}
        people["hidden_feet"] = np.array([has_hidden_feet(own) for own in seen])
        return people, scenes | {"ordered_by_feet": by_feet["ordered"][0]}

    def _scores(self, errors: Errors) -> dict[str, Score]:
        people, precision = errors.people, average_precision(errors)
        names = ("mean_pose_mpjpe", "oriented_mean_pose_mpjpe", "pa_mpjpe", "pve")
        totals = errors.per_scene(measured_mean(people["joints"])), errors.per_scene(people["mean_pose_mpjpe"])
        return {
            **self._detection(errors),
            "mpjpe": self._mpjpe(errors),
            **{name: errors.mean(people[name]) for name in names},
            "mpjpe_over_mean_pose": errors.ratio(*totals),
            "pck_matched": self._pck(errors),
            "pck_all": self._pck(errors, with_misses=True),
            "depth_order": errors.ratio(errors.scenes["ordered"], errors.scenes["pairs"]),
            "lower_feet_order": errors.ratio(errors.scenes["ordered_by_feet"], errors.scenes["pairs"]),
            "hidden_feet": errors.mean(people["hidden_feet"]),
            "ap": precision["ap"],
            "ap50": precision["ap50"],
        }


def describe_scenes(options: dict[str, Any], scenes: SyntheticScenes) -> dict[str, Any]:
    """Returns the part of a protocol that says which scenes these are."""
    level = LEVELS[options["level"]]
    return {name: value for name, value in options.items() if name != "boxes"} | {
        "scenes_show": level.description,
        "image_size": list(level.size),
        "pose_subjects": list(scenes.prior.subjects),
    }
