"""BMP from an image to meshes: the paper's layers at any depth and width, with the "cell" camera."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.body import Body, matrices
from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import Conv, Norm, ResNet, by_layer, channels_last, numbered, tensor
from bmp_jax.canvas import assumed_camera, cells_of, letterbox
from bmp_jax.config import BmpConfig, ModelConfig
from hmr_core.geometry.camera import NEAR
from hmr_core.geometry.similarity import SUPERSET_SIGMAS
from smpl_jax import BodyModel

CONFIDENCE, DEPTH = 157, 158


class Network(nn.Module):
    """Normalised images to each level's person logits and mesh vectors, which are float32. All are channels last."""

    def __init__(
        self, variables: Any, grids: tuple[int, ...], norm: Norm = "folded", dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        layers = by_layer(variables)
        head, self.grids = layers["head"], grids
        self.backbone = ResNet(layers["backbone"], norm)
        self.laterals = nn.ModuleList(map(Conv, numbered(layers["pyramid"], "lateral")))
        self.outputs = nn.ModuleList(map(Conv, numbered(layers["pyramid"], "output")))
        self.person, self.person_output = _tower(numbered(head, "person")), Conv(head["person_output"])
        self.mesh, self.mesh_output = _tower(numbered(head, "mesh")), Conv(head["mesh_output"])
        self.to(dtype)
        mean = tensor(layers["mean"])
        self.mean = nn.Buffer(functional.pad(mean, (0, len(self.mesh_output.bias) - len(mean))))

    def forward(self, inputs: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        person, mesh = [], []
        for x in self.pyramid(self.backbone(inputs.permute(0, 3, 1, 2))):
            person.append(self.person_output(self.person(x)).permute(0, 2, 3, 1).float())
            axis = torch.linspace(-1, 1, x.shape[-1], device=x.device).to(x.dtype)
            coordinates = torch.stack(torch.meshgrid(axis, axis, indexing="xy")).expand(len(x), -1, -1, -1)
            x = self.mesh(channels_last(torch.cat([x, coordinates], dim=1)))
            mesh.append(self.mesh_output(x).permute(0, 2, 3, 1) + self.mean)
        return person, mesh

    def pyramid(self, features: list[Tensor]) -> list[Tensor]:
        """Returns each level on its grid."""
        merged = [conv(x) for conv, x in zip(self.laterals, features, strict=True)]
        for index in (2, 1, 0):
            merged[index] += functional.interpolate(merged[index + 1], scale_factor=2)
        p2, p3, p4, p5 = (conv(x) for conv, x in zip(self.outputs, merged, strict=True))
        levels = [_resize(p2, p3.shape[2:]), p3, p4, p5, _resize(channels_last(p5[..., ::2, ::2]), p5.shape[2:])]
        return [_resize(level, (grid, grid)) for level, grid in zip(levels, self.grids, strict=True)]


class Reader(nn.Module):
    """What pixels and mesh vectors mean."""

    def __init__(self, model: ModelConfig, body: BodyModel) -> None:
        super().__init__()
        self.body, cells = Body(body), cells_of(model)
        self.centres, self.scales = nn.Buffer(tensor(cells.centres)), nn.Buffer(tensor(cells.scales))
        self.spread = nn.Buffer(tensor(8 * SUPERSET_SIGMAS**2).float())
        self.mean = nn.Buffer(torch.tensor([123.675, 116.28, 103.53]))
        self.std = nn.Buffer(torch.tensor([58.395, 57.12, 57.375]))

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def place(self, vectors: Tensor, cells: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns rotations, betas and translations in the frame of one camera, or of one for each vector."""
        sixd, betas, size, offset = vectors[:, :CONFIDENCE].split([144, 10, 1, 2], 1)
        rotations, scale = matrices(sixd.unflatten(1, (24, 6))), self.scales[cells, None]
        focal, principal = _focal_and_principal(intrinsics)
        ray = functional.pad((self.centres[cells] + 0.25 * scale * offset - principal) / focal, (0, 1), value=1.0)
        pelvis = ray * focal[..., :1] / (scale * size.clip(-4, 4).exp())
        x, y, z = functional.normalize(ray, dim=-1).unbind(-1)
        h = 1 / (1 + z)
        towards = torch.stack([1 - h * x * x, -h * x * y, x, -h * x * y, 1 - h * y * y, y, -x, -y, z], -1)
        rotations = torch.cat([towards.view(-1, 1, 3, 3) @ rotations[:, :1], rotations[:, 1:]], 1)
        return rotations, betas, pelvis - self.body.rest_joints(betas)[:, 0]

    def similarity(self, offsets: Tensor, area: Tensor) -> Tensor:
        """Each joint's term of the OKS."""
        return torch.exp(-offsets.square().sum(-1) / (self.spread * area[..., None]))


class Predictor:
    """Finds peaks, poses a body at each and suppresses duplicates. `maps` runs a `Network` in some form."""

    def __init__(self, config: BmpConfig, network: Network, body: BodyModel, form: Form, device: str) -> None:
        self._config, self._device, self._reader = config, device, Reader(config.model, body).to(device)
        self.maps = torch.no_grad()(form(network))

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> dict[str, np.ndarray]:
        model, reader, size = self._config.model, self._reader, image.shape[1::-1]
        affine = letterbox(size, model.canvas)
        canvas = torch.from_numpy(affine.warp(image, model.canvas)).to(self._device)
        intrinsics = tensor(np.float32(affine.matrix @ assumed_camera(model, size).intrinsics), self._device)
        score, cells, vectors = self._candidates(*self.maps(reader.normalise(canvas[None])))
        rotations, betas, transl = reader.place(vectors, cells, intrinsics)
        posed = reader.body(rotations, betas)
        kept = self._suppress(project(reader.body.keypoints(*posed, "superset") + transl[:, None], intrinsics))
        people = {"score": score, "betas": betas, "transl": transl, "vertices": posed[0] + transl[:, None]}
        people["keypoints3d"] = reader.body.keypoints(*posed, "coco") + transl[:, None]
        return {name: field[kept].cpu().numpy() for name, field in people.items()}

    def _candidates(self, person: list[Tensor], mesh: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        decode, logits = self._config.decode, [level[..., 0] for level in person]
        peak = torch.cat([(level >= functional.max_pool2d(level, 3, 1, 1)).ravel() for level in logits])
        probability, vectors = joined(person)[0, :, 0].sigmoid(), joined(mesh)[0]
        confidence = vectors[:, CONFIDENCE].sigmoid()
        score = probability * confidence
        passed = peak & (probability > decode.min_probability) & (confidence > decode.min_confidence)
        cells = (passed & (score > decode.min_score)).nonzero()[:, 0]
        cells = cells[score[cells].argsort(descending=True)[: decode.max_candidates]]
        return score[cells], cells, vectors[cells]

    def _suppress(self, pixels: Tensor) -> Tensor:
        bounded = torch.minimum(pixels.clip(min=0), pixels.new_tensor(self._config.model.canvas) - 1)
        areas = (bounded.amax(1) - bounded.amin(1) + 1).prod(-1)
        oks = self._reader.similarity(pixels[:, None] - pixels, torch.minimum(areas[:, None], areas)).mean(-1)
        kept: list[int] = []
        for index, duplicates in enumerate((oks > self._config.decode.max_similarity).cpu().numpy()):
            if not duplicates[kept].any():
                kept.append(index)
        return pixels.new_tensor(kept[: self._config.decode.max_people], dtype=torch.long)


def joined(levels: list[Tensor]) -> Tensor:
    """Returns (batch, cells, channels), row by row and level after level."""
    return torch.cat([level.flatten(1, 2) for level in levels], 1)


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    focal, principal = _focal_and_principal(intrinsics[..., None, :, :])
    return points[..., :2] / points[..., 2:].clip(min=NEAR) * focal + principal


def _focal_and_principal(intrinsics: Tensor) -> tuple[Tensor, Tensor]:
    return intrinsics.diagonal(dim1=-2, dim2=-1)[..., :2], intrinsics[..., :2, 2]


def _tower(layers: list[dict[str, Any]]) -> nn.Sequential:
    tower = nn.Sequential()
    for layer in layers:
        norm = nn.GroupNorm(min(32, len(layer["scale"]) // 8), len(layer["scale"]))
        norm.load_state_dict({"weight": tensor(layer["scale"]), "bias": tensor(layer["bias"])})
        tower.extend([Conv({"kernel": layer["kernel"]}), norm, nn.ReLU(inplace=True)])
    return tower


def _resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(x, size, mode="bilinear", align_corners=True)
