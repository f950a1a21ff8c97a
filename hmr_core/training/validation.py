"""Scores during training, and the record of the best."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from hmr_core.subjects import Seen
from hmr_core.weights import Weights


@dataclasses.dataclass(frozen=True)
class Scores:
    """One validation's outcome.

    Attributes:
        values: By metric, without those that could not be measured.
        metric: The one that chooses the best weights.
        protocol: What was scored, as JSON. Scores under another protocol do not compete with these.
        test_subjects: Whom the scenes show, if they are a benchmark's test split. The best weights count as having
            seen them, so that a later score on them is flagged.
    """

    values: Mapping[str, float]
    metric: str
    higher_is_better: bool
    protocol: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    test_subjects: Seen = dataclasses.field(default_factory=dict)

    def record(self, step: int) -> dict[str, Any]:
        return {"step": step, **dataclasses.asdict(self), "chosen_on_a_test_split": bool(self.test_subjects)}

    def beats(self, best: Mapping[str, Any] | None) -> bool:
        """Compares with an earlier `record`. A tie goes to the longer training."""
        if self.metric not in self.values:
            return False
        if best is None or (best["metric"], best["protocol"]) != (self.metric, self.protocol):
            return True
        now, then = self.values[self.metric], best["values"][self.metric]
        return now >= then if self.higher_is_better else now <= then


Validate = Callable[[Weights, bool], Scores]
"""Scores weights on the first process. If the second argument is true, it need only show that it can, on one scene."""
