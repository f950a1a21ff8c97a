"""LMT's fitting as its paper describes it: Adam on a pose decoder's latent, through the whole mesh."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.body import Body, matrices, rotvecs
from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import tensor
from smpl_jax import BodyModel
from smpl_jax.fitting import Adam


class PaperFit:
    """Turns (batch, points, 3) targets into meshes. It starts upright, in the mean pose and shape."""

    def __init__(
        self, body: BodyModel, indices: np.ndarray, settings: Adam, form: Form, batch: int = 1, device: str = "cpu"
    ) -> None:
        self._model, self._steps = _Model(body, indices, settings, batch).to(device), settings.steps
        self._starts = [unknown.detach().clone() for unknown in self._model.parameters()]
        self._optimiser = torch.optim.Adam(
            self._model.parameters(), settings.learning_rate, fused=True, capturable=form.records
        )
        self._cost, self._step = form.compiled(self._model), form.recorded(self._descend)

    def __call__(self, targets: Tensor) -> Tensor:
        with torch.no_grad():  # In place, since a CUDA graph holds on to these tensors.
            for unknown, start in zip(self._model.parameters(), self._starts, strict=True):
                unknown.copy_(start)
                for moment in self._optimiser.state[unknown].values():
                    moment.zero_()
            self._model.transl.copy_(targets.mean(1))
        with torch.enable_grad():
            for _ in range(self._steps):
                self._step(targets)
        with torch.no_grad():
            return self._model.posed()[1]

    def _descend(self, targets: Tensor) -> None:
        self._optimiser.zero_grad()
        self._cost(targets).backward()
        self._optimiser.step()


class _Model(nn.Module):
    def __init__(self, body: BodyModel, indices: np.ndarray, settings: Adam, batch: int) -> None:
        super().__init__()
        self.body, self.indices, self.slope = Body(body), nn.Buffer(tensor(indices).long()), float(settings.prior.slope)
        self.factors = settings.latent_weight, settings.shape_weight, settings.angle_weight
        self.depth = len(settings.prior.layers)
        for index, (kernel, bias) in enumerate(settings.prior.layers):
            self.register_buffer(f"kernel{index}", tensor(kernel))
            self.register_buffer(f"bias{index}", tensor(bias))
        # The elbows and the knees, and the axis about which each would bend backwards.
        self.hinges = nn.Buffer(torch.tensor([17, 18, 3, 4]))
        self.backwards = nn.Buffer(torch.tensor([[0.0, 1, 0], [0, -1, 0], [-1, 0, 0], [-1, 0, 0]]))
        self.latent = nn.Parameter(torch.zeros(batch, settings.prior.num_latents))
        self.root = nn.Parameter(torch.eye(3, 2).ravel().repeat(batch, 1))
        self.betas, self.transl = nn.Parameter(torch.zeros(batch, body.num_betas)), nn.Parameter(torch.zeros(batch, 3))

    def posed(self) -> tuple[Tensor, Tensor]:
        """Returns the decoded joints' rotations and the mesh."""
        x = self.latent
        for index in range(self.depth):
            x = functional.leaky_relu(x, self.slope) if index else x
            x = torch.addmm(getattr(self, f"bias{index}"), x, getattr(self, f"kernel{index}"))
        rotations = matrices(torch.cat([self.root, x], 1).unflatten(1, (-1, 6)))
        hands = self.body.identity.expand(len(x), 2, 3, 3)
        return rotations[:, 1:], self.body(torch.cat([rotations, hands], 1), self.betas)[0] + self.transl[:, None]

    def forward(self, targets: Tensor) -> Tensor:
        (pose, mesh), (on_latent, on_shape, on_angles) = self.posed(), self.factors
        bends = (rotvecs(pose.index_select(1, self.hinges)) * self.backwards).sum(-1)
        return (
            (mesh.index_select(1, self.indices) - targets).square().sum() / len(self.indices)
            + on_latent * self.latent.square().sum()
            + on_shape * self.betas.square().sum()
            + on_angles * (2 * bends).exp().sum()
        )
