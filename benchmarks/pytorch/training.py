"""What both methods' training steps share."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from hmr_core.training.optimisers import OptimiserConfig


class Trainer:
    """Steps on one batch, at constant rates. A call returns the metrics that our trainer logs, under its names."""

    def __init__(
        self, batch: Mapping[str, Tensor], groups: Mapping[str, tuple[Iterable[nn.Parameter], OptimiserConfig]]
    ) -> None:
        self.batch = batch
        self.members = {name: [p for p in members if p.requires_grad] for name, (members, _) in groups.items()}
        self._settings = {name: settings for name, (_, settings) in groups.items()}
        self._optimisers = {name: _optimiser(self.members[name], self._settings[name]) for name in groups}

    def differentiate(self) -> dict[str, Tensor]:
        """Leaves the gradients on the parameters, and returns the loss and its terms."""
        raise NotImplementedError

    def __call__(self) -> dict[str, Tensor]:
        metrics = {name: term.detach() for name, term in self.differentiate().items()}
        for name, optimiser in self._optimisers.items():
            limit = self._settings[name].max_gradient_norm
            metrics[f"{name}_gradient_norm"] = nn.utils.clip_grad_norm_(self.members[name], limit, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        return metrics

    @property
    def held_bytes(self) -> int:
        """What stays in memory between steps: the batch, and each trained parameter with its two moments."""
        trained = sum(parameter.nbytes for members in self.members.values() for parameter in members)
        return 3 * trained + sum(field.nbytes for field in self.batch.values())


def _optimiser(parameters: list[nn.Parameter], settings: OptimiserConfig) -> torch.optim.Optimizer:
    shared = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.name == "radam":
        return torch.optim.RAdam(parameters, decoupled_weight_decay=True, foreach=True, **shared)
    return torch.optim.AdamW(parameters, fused=True, **shared)
