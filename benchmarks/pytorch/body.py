"""SMPL's skinning, in the steps that smplx takes, and the rotations that go with it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.layers import tensor
from smpl_jax import BodyModel


class Body(nn.Module):
    """Every argument has one batch axis. `regressor` names a keypoint set of the body."""

    def __init__(self, body: BodyModel) -> None:
        super().__init__()
        regressor = tensor(body.archive.joint_regressor).float()
        template, shapes = tensor(body.template), tensor(body.shape_directions)
        self.template, self.shapes = nn.Buffer(template.flatten()), nn.Buffer(shapes.flatten(0, 1).T.contiguous())
        self.correctives = nn.Buffer(tensor(body.pose_directions).flatten(0, 1).T.contiguous())
        self.joint_template = nn.Buffer((regressor @ template).flatten())
        self.joint_shapes = nn.Buffer(torch.einsum("jv,vcb->bjc", regressor, shapes).flatten(1))
        self.weights, self.identity = nn.Buffer(tensor(body.skinning_weights).contiguous()), nn.Buffer(torch.eye(3))
        self.parents, self.parent_rows = body.parents[1:], nn.Buffer(torch.tensor(body.parents[1:]))
        for name in ("superset", "coco"):
            own = body.regressors[name]
            self.register_buffer(name, tensor(np.hstack([own.on_vertices(body.num_vertices), own.joint_weights])))

    def rest_joints(self, betas: Tensor) -> Tensor:
        return torch.addmm(self.joint_template, betas, self.joint_shapes).unflatten(1, (-1, 3))

    def forward(self, rotations: Tensor, betas: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the vertices and the joints."""
        joints = self.rest_joints(betas)
        rest = torch.addmm(self.template, betas, self.shapes)
        rest = torch.addmm(rest, (rotations[:, 1:] - self.identity).flatten(1), self.correctives).unflatten(1, (-1, 3))
        bones = torch.cat([joints[:, :1], joints[:, 1:] - joints.index_select(1, self.parent_rows)], 1)
        local = functional.pad(torch.cat([rotations, bones[..., None]], -1), (0, 0, 0, 1))
        root, *others = (local + functional.pad(self.identity[:1, :1], (3, 0, 3, 0))).unbind(1)
        chain = [root]
        for parent, transform in zip(self.parents, others, strict=True):
            chain.append(chain[parent] @ transform)
        turns, posed = torch.stack(chain, 1)[:, :, :3].split([3, 1], -1)
        transforms = torch.cat([turns, posed - turns @ joints[..., None]], -1)
        turns, shifts = (self.weights @ transforms.flatten(2)).unflatten(2, (3, 4)).split([3, 1], -1)
        return (turns * rest[:, :, None]).sum(-1) + shifts[..., 0], posed[..., 0]

    def keypoints(self, vertices: Tensor, joints: Tensor, regressor: str) -> Tensor:
        return self.get_buffer(regressor) @ torch.cat([vertices, joints], 1)


def matrices(sixd: Tensor) -> Tensor:
    first, second = sixd.unflatten(-1, (3, 2)).unbind(-1)
    first = functional.normalize(first, dim=-1)
    second = functional.normalize(second - (first * second).sum(-1, keepdim=True) * first, dim=-1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], dim=-1)


def rotvecs(matrix: Tensor) -> Tensor:
    """Good away from half a turn, which elbows and knees never reach."""
    skew = (matrix - matrix.mT) / 2
    sines = torch.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)
    cosine = (matrix.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True) - 1) / 2
    return functional.normalize(sines, dim=-1) * torch.atan2(sines.norm(dim=-1, keepdim=True), cosine)
