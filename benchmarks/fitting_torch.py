"""LMT's fitting as its paper describes it, in PyTorch on smplx. It is the baseline for timing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import smplx
import torch
from torch.nn import functional

from smpl_jax.fitting import Adam


def matrices(sixd: torch.Tensor) -> torch.Tensor:
    first, second = sixd.unflatten(-1, (3, 2)).unbind(-1)
    first = functional.normalize(first, dim=-1)
    second = functional.normalize(second - (first * second).sum(-1, keepdim=True) * first, dim=-1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], dim=-1)


def rotvecs(matrix: torch.Tensor) -> torch.Tensor:
    """Good away from half a turn, which elbows and knees never reach."""
    sines = (matrix - matrix.mT)[..., [2, 0, 1], [1, 2, 0]] / 2
    cosine = (matrix.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True) - 1) / 2
    return functional.normalize(sines, dim=-1) * torch.atan2(sines.norm(dim=-1, keepdim=True), cosine)


def paper_recipe(model_file: Path, indices: np.ndarray, steps: int) -> Callable[[np.ndarray], torch.Tensor]:
    """Returns a function from (batch, points, 3) targets to meshes, with the settings of `Adam()`."""
    model, settings = smplx.SMPLLayer(str(model_file)), Adam()
    layers = [[torch.tensor(np.array(array)) for array in layer] for layer in settings.prior.layers]

    def decode(values: torch.Tensor) -> torch.Tensor:
        for index, (kernel, bias) in enumerate(layers):
            values = torch.addmm(bias, functional.leaky_relu(values, settings.prior.slope) if index else values, kernel)
        return matrices(values.unflatten(-1, (21, 6)))

    def fit(points: np.ndarray) -> torch.Tensor:
        targets, batch = torch.from_numpy(points), len(points)
        starts = (
            torch.zeros(batch, 32),
            torch.eye(3, 2).ravel().repeat(batch, 1),
            torch.zeros(batch, 10),
            targets.mean(1),
        )
        latent, root, betas, transl = (start.requires_grad_() for start in starts)
        optimiser = torch.optim.Adam([latent, root, betas, transl], lr=settings.learning_rate)
        for _ in range(steps):
            pose = torch.cat([decode(latent), torch.eye(3).expand(batch, 2, 3, 3)], dim=1)
            mesh = model(betas=betas, global_orient=matrices(root)[:, None], body_pose=pose, transl=transl).vertices
            backwards = rotvecs(pose[:, [17, 18, 3, 4]])[:, range(4), [1, 1, 0, 0]] * torch.tensor([1, -1, -1, -1])
            cost = (
                (mesh[:, indices] - targets).square().sum() / len(indices)
                + settings.latent_weight * latent.square().sum()
                + settings.shape_weight * betas.square().sum()
                + settings.angle_weight * (2 * backwards).exp().sum()
            )
            optimiser.zero_grad()
            cost.backward()
            optimiser.step()
        return mesh.detach()

    return fit
