"""BMP's training step, with every term of the paper's second stage. Only the slots that hold a person are posed."""

import dataclasses
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.bmp import CONFIDENCE, DEPTH, Network, Reader, joined, project
from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import numbered, tensor
from benchmarks.pytorch.training import Trainer
from bmp_jax.config import BmpConfig
from bmp_jax.targets import HIPS, Example
from smpl_jax import BodyModel

_OF_THE_IMAGE = ("image", "intrinsics", "positive", "counted")


class Discriminator(nn.Module):
    """Scores each body joint, the whole pose and the shape."""

    def __init__(self, layers: dict[str, Any]) -> None:
        super().__init__()
        self.joint = nn.Sequential(*map(_dense, numbered(layers, "joint")))
        self.kernel, self.bias = (nn.Parameter(tensor(layers[f"joint_{name}"])) for name in ("kernel", "bias"))
        self.pose, self.shape = (
            nn.Sequential(*[part for layer in numbered(layers, name) for part in (nn.ReLU(), _dense(layer))][1:])
            for name in ("pose", "shape")
        )

    def forward(self, rotations: Tensor, betas: Tensor) -> Tensor:
        features = self.joint(rotations.flatten(2))
        each = (features * self.kernel).sum(-1) + self.bias
        return torch.cat([each, self.pose(features.mT.flatten(1)), self.shape(betas)], -1)


class BmpTrainer(Trainer):
    def __init__(
        self, config: BmpConfig, variables: Any, body: BodyModel, batch: Example, form: Form, device: str
    ) -> None:
        network = Network(variables, config.model.network.grids, "frozen").to(device)
        for frozen in (network.backbone.stem, network.backbone.stages[: config.model.network.backbone.frozen_stages]):
            frozen.requires_grad_(False)
        self._config, self._network, self._reader = (
            config,
            form.compiled(network),
            Reader(config.model, body).to(device),
        )
        self._discriminator = Discriminator(variables["params"]["discriminator"]).to(device)
        groups = {"network": network, "discriminator": self._discriminator}
        super().__init__(
            {name: tensor(array, device) for name, array in _packed(batch).items()},
            {name: (module.parameters(), config.optimiser) for name, module in groups.items()},
        )

    def differentiate(self) -> dict[str, Tensor]:
        batch, weights = self.batch, dataclasses.asdict(self._config.loss.weights)
        person, mesh = self._network(self._reader.normalise(batch["image"]))
        vectors = joined(mesh)[batch["owner"], batch["cells"]]
        rotations, betas, transl = self._reader.place(vectors, batch["cells"], batch["intrinsics"][batch["owner"]])
        terms = self._body_terms(vectors, rotations, betas, transl)
        terms["person"] = _focal(joined(person)[..., 0], batch["positive"], batch["counted"])
        terms["ordinal"] = self._ordinal(transl[:, 2], vectors[:, CONFIDENCE].detach().sigmoid())
        terms["adversarial"] = (self._discriminator(rotations[:, 1:], betas) - 1).square().sum(-1).mean()
        loss = sum(weights[name] * term for name, term in terms.items())
        loss.backward(inputs=self.members["network"])

        fake = self._discriminator(rotations[:, 1:].detach(), betas.detach())
        real = self._discriminator(batch["real_pose"], batch["real_betas"])
        own = ((real - 1).square() + fake.square()).sum(-1).mean()
        (weights["adversarial"] * own).backward()
        return terms | {"loss": loss, "discriminator": own}

    def _body_terms(self, vectors: Tensor, rotations: Tensor, betas: Tensor, transl: Tensor) -> dict[str, Tensor]:
        batch, body = self.batch, self._reader.body
        vertices, joints = body(rotations, betas)
        points, in_2d, in_3d = body.keypoints(vertices, joints, "superset"), batch["labelled2d"], batch["labelled3d"]
        offsets = project(points + transl[:, None], batch["intrinsics"][batch["owner"]]) - batch["keypoints2d"]
        oks = (self._reader.similarity(offsets.detach(), batch["area"]) * in_2d).sum(-1) / in_2d.sum(-1).clip(min=1)
        errors, anchors = points - batch["keypoints3d"], batch["anchors"][..., None]
        errors = errors - (errors * anchors).sum(1, keepdim=True) / anchors.sum(1, keepdim=True).clip(min=1)
        return {
            "pose": _mean((rotations - batch["rotations"]).square(), batch["has_body"]),
            "shape": _mean((betas - batch["betas"]).square(), batch["has_body"]),
            "vertices": _mean((vertices - body(batch["rotations"], batch["betas"])[0]).square(), batch["has_body"]),
            "keypoints_3d": (errors.square() * in_3d[..., None]).mean(),
            "keypoints_2d": (offsets.abs() / batch["pixel_unit"][:, None] * in_2d[..., None]).mean(),
            "confidence": _mean((vectors[:, CONFIDENCE].sigmoid() - oks).square(), in_2d.any(-1)),
            "depth": _mean((vectors[:, DEPTH] - batch["depth"]).square(), batch["has_depth"]),
        }

    def _ordinal(self, depth: Tensor, confidence: Tensor) -> Tensor:
        batch = self.batch
        gap, true_gap = (values[:, None] - values for values in (depth, batch["distance"]))
        apart = true_gap.abs() > self._config.loss.same_depth
        each = torch.where(apart, functional.softplus(-true_gap.sign() * gap), gap.square())
        return (batch["pairs"] * confidence[:, None] * confidence * each).sum()


def _packed(batch: Example) -> dict[str, np.ndarray]:
    """The batch as a PyTorch loader would collate it: without empty slots, and with all that labels alone decide."""
    given = {name: array for name, array in vars(batch).items() if array is not None}
    fields = {name: array if name in _OF_THE_IMAGE else array[batch.filled] for name, array in given.items()}
    owner, known, labelled = np.nonzero(batch.filled)[0], fields["has_distance"], fields["labelled3d"]
    together, hips = owner[:, None] == owner, np.isin(np.arange(labelled.shape[1]), HIPS)
    same = together & (fields["person"][:, None] == fields["person"])
    share = known / (same & known).sum(1).clip(min=1)
    pairs = share[:, None] * share * (together & ~same)
    counts = np.bincount(owner, pairs.sum(1))
    real = Rotation.from_rotvec(fields["real_pose"].reshape(-1, 3)).as_matrix()
    return fields | {
        "owner": owner,
        "cells": np.int64(fields["cells"]),
        "anchors": np.where(labelled[:, hips].all(1, keepdims=True), hips, labelled),
        "pairs": np.float32(pairs / counts[owner, None].clip(min=1) / max(np.count_nonzero(counts), 1)),
        "real_pose": np.float32(real).reshape(len(owner), -1, 3, 3),
    }


def _focal(logits: Tensor, positive: Tensor, counted: Tensor) -> Tensor:
    signed = torch.where(positive, -logits, logits)
    each = torch.where(positive, 0.25, 0.75) * signed.sigmoid().square() * functional.softplus(signed)
    return (each * counted).sum() / (positive.sum() + 1)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values.reshape(len(values), -1).mean(1) * counted).sum() / counted.sum().clip(min=1)


def _dense(layer: dict[str, Any]) -> nn.Linear:
    dense = nn.Linear(*layer["kernel"].shape)
    dense.load_state_dict({"weight": tensor(layer["kernel"]).T, "bias": tensor(layer["bias"])})
    return dense
