"""MuPoTS-3D: 3DPCK as the dataset's MATLAB script computes it, and the order of people in depth."""

from typing import Any

import numpy as np

from hmr_core.evaluation import papers
from hmr_core.evaluation.batch import Batch
from hmr_core.evaluation.bodies import Contents, Labels
from hmr_core.evaluation.depth_order import SAME_DEPTH, depth_pairs
from hmr_core.evaluation.joints import PARENTS, from_limbs
from hmr_core.evaluation.ledger import Errors, Score
from hmr_core.evaluation.matching import MUPOTS_PIXELS, by_close_joints
from hmr_core.evaluation.meshes import Columns
from hmr_core.evaluation.metrics import with_bone_lengths
from hmr_core.evaluation.one_view import OneViewBenchmark
from hmr_core.evaluation.papers import Quotes
from smpl_jax.errors import InputError

_UNIVERSAL = "universal"


class MupotsBenchmark(OneViewBenchmark):
    """Twenty sequences, each of which counts alike."""

    name, heading, sequence_count = "mupots", "MuPoTS-3D", 20
    over, pck_over = "sequences", "sequences"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.wording |= {
            "pck_all": ("3DPCK, all people", "Joints within 150 mm, with every joint of a missed person wrong"),
            "pck_matched": ("3DPCK, matched people", "The same without the missed"),
            "mpjpe": ("MPJPE", "Relative to the pelvis. The paper's protocol first gives each bone its true length"),
        }

    def _plan_labels(self, contents: Contents) -> Labels:
        if _UNIVERSAL not in self.dataset.table.people.extra:
            raise InputError("MuPoTS is scored against its own annot.mat files. Leave out the option prepared.")
        return "nothing"

    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        strict, scenes = self._match_in_image(batch)
        match = np.stack([batch.match(by_close_joints), strict])
        universal = np.reshape([person.extra[_UNIVERSAL] for person in batch.persons], batch.true.joints.shape)
        universal = from_limbs(universal) if self.contents.joints == "keypoints3d" else universal
        rescaled = with_bone_lengths(batch.found.joints[match[0]], universal, PARENTS)
        people = self._from_one_view(batch, match) | {"joints": batch.errors(rescaled, self.joints, true=universal)}
        return people, scenes | self._named(depth_pairs(batch, match, (SAME_DEPTH, 0.0)))

    def _score(self, errors: Errors, rule: str, name: str) -> Score:
        if name == "depth_order":
            return errors.ratio(errors.scenes[f"{rule}ordered"], errors.scenes[f"{rule}pairs"], over="sequences")
        return super()._score(errors, rule, name)

    def _scores(self, errors: Errors) -> dict[str, Score]:
        return self._with_strict_extras(errors, "pck_all", "pck_matched", "depth_order", "mpjpe")

    def _choices(self) -> dict[str, str]:
        return super()._choices() | {
            "joints": "MuPoTS's first 14",
            "alignment": "the roots are put together. The paper's protocol also gives each bone its true length",
            "ground_truth": "univ_annot3, the height-normalised joints, in the paper's protocol; else annot3",
            "matching": "the dataset's: each person in turn takes the free prediction with the most of 13 joints "
            f"within {MUPOTS_PIXELS} px, if it has any",
            "depth_order": "over pairs of matched people. As in SMAP's script, a pair also passes the paper's protocol "
            f"if both gaps in depth are under {SAME_DEPTH:g} m; the strict score has no tolerance",
            "averaging": "over each sequence's people or pairs, then over sequences",
        }

    def _table(self) -> Quotes | None:
        return papers.MUPOTS
