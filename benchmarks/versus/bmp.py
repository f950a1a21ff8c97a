"""BMP's rows."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np
import torch
from torch.nn import functional

import bmp_jax
import smpl_jax
from benchmarks.pytorch import bmp as peer
from benchmarks.pytorch.bmp_training import BmpTrainer
from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import tensor
from benchmarks.versus.contest import Call, Contest, OurStep, chained, peer_device
from benchmarks.versus.rows import Settings
from benchmarks.versus.tasks import batch_of, paper_task, random_variables
from bmp_jax.canvas import cells_of, letterbox
from bmp_jax.config import ModelConfig
from bmp_jax.network import Network, prepare
from hmr_core.nn.compiling import compiler_options
from hmr_core.nn.compute import Compute, Precision
from hmr_core.nn.resnet import ResNet
from hmr_core.weights import FILE_NAME, Weights

_PEOPLE = {"bmp-1": 1, "bmp-5": 5, "bmp-20": 20}
_PHOTO = (1300, 800)
_LOGIT = 4.0  # of a person; the background's is its negative


class Inference:
    """One set of weights, loaded as a user would load them, that finds 1, 5 and 20 people in three pictures."""

    def __init__(self, settings: Settings, precision: Precision) -> None:
        task, self._device, self._precision = paper_task("bmp", settings.size), peer_device(), precision
        self._config, self._variables, model = task.config, random_variables(task), task.config.model
        self._photos = {row: _photo(seed) for seed, row in enumerate(_PEOPLE)}
        canvases = [letterbox(_PHOTO, model.canvas).warp(photo, model.canvas) for photo in self._photos.values()]
        inputs = np.float32((np.stack(canvases) - ResNet.mean) / ResNet.std)
        if precision == "float32":
            _plant_people(model, self._variables, tensor(inputs, self._device))
        self._inputs, self._their_inputs = jax.device_put(inputs[:1]), tensor(inputs[:1], self._device)
        with tempfile.TemporaryDirectory() as folder:
            Weights(self._variables, task.provenance, 0).save(Path(folder) / FILE_NAME)
            self._bmp = bmp_jax.load(folder, "open", precision=precision)
        network = peer.Network(self._variables, model.network.grids, dtype=getattr(torch, precision))
        self._network = network.requires_grad_(False).to(self._device)
        self._peer = functools.cache(
            lambda form: peer.Predictor(self._config, self._network, self._bmp.body, form, self._device)
        )
        self._stages = functools.cache(self._our_stages), functools.cache(self._their_stages)

    def contest(self, row: str) -> Contest:
        if row in _PEOPLE:
            return Contest(
                lambda: functools.partial(self._our_people, row),
                lambda form: functools.partial(self._peer(form), self._photos[row]),
                *self._stages,
                rest="towers, decoding and meshes",
                unordered=True,
            )
        return Contest(
            lambda: lambda: _named(*self._bmp.maps(self._inputs)), self._their_maps, *self._stages, rest="towers"
        )

    def _our_people(self, row: str) -> dict[str, np.ndarray]:
        people = self._bmp(self._photos[row])
        if len(people) != _PEOPLE[row]:
            raise AssertionError(f"{len(people)} people were found, not {_PEOPLE[row]}")
        return people.columns() | {"vertices": people.vertices}

    def _their_maps(self, form: Form) -> Call:
        return lambda: _named(*self._peer(form).maps(self._their_inputs))

    def _our_stages(self) -> dict[str, Call]:
        config = self._config.model.network
        network, prepared = Network(config, Compute(self._precision)), prepare(config, self._variables, self._precision)
        options = compiler_options(bfloat16=self._precision == "bfloat16")

        def part(name: str) -> Any:
            applied = functools.partial(network.apply, method=lambda module, x: getattr(module, name)(x))
            return functools.partial(jax.jit(applied, compiler_options=options), prepared)

        return chained(self._inputs, backbone=part("backbone"), pyramid=part("pyramid"))

    def _their_stages(self) -> dict[str, Call]:
        inputs = self._their_inputs.permute(0, 3, 1, 2)
        return chained(inputs, backbone=self._network.backbone, pyramid=self._network.pyramid)


class Training:
    """Every term of the paper's second stage, its discriminator and its two RAdams, on synthetic scenes."""

    def __init__(self, settings: Settings, precision: Precision) -> None:
        self._task = paper_task("bmp", settings.size, {"train.precision": precision})
        self._size = settings.batch or (32 if peer_device() == "cuda" else 2)

    def contest(self, row: str) -> Contest:
        task, variables, batch = self._task, random_variables(self._task), batch_of(self._task, self._size)
        variables["params"]["head"]["person_output"]["bias"] -= _LOGIT
        return Contest(
            lambda: OurStep(task, variables, batch),
            lambda form: BmpTrainer(task.config, variables, smpl_jax.load("open"), batch, form, peer_device()),
            batch=self._size,
        )


def _named(person: list[Any], mesh: list[Any]) -> dict[str, Any]:
    maps = {"person": person, "mesh": mesh}
    return {f"{kind} {index}": level for kind, levels in maps.items() for index, level in enumerate(levels)}


def _photo(seed: int) -> np.ndarray:
    """Noise at several scales, so that every level has something to tell its cells apart by."""
    rng = np.random.default_rng(seed)
    octaves = [cv2.resize(rng.standard_normal((2**n, 2**n, 3), np.float32), _PHOTO) for n in range(3, 9)]
    return np.uint8(np.clip(128 + 40 * sum(octaves), 0, 255))


def _cells(model: ModelConfig, count: int) -> list[int]:
    """People stand side by side, on each level in turn from the middle one."""
    grids, starts, cells = model.network.grids, cells_of(model).starts, []
    for person in range(count):
        level = (person + len(grids) // 2) % len(grids)
        row, column = int(grids[level] * (0.3 + 0.4 * (person % 2))), int(grids[level] * (person + 0.5) / count)
        cells.append(starts[level] + row * grids[level] + column)
    return cells


@torch.no_grad()
def _plant_people(model: ModelConfig, variables: Any, inputs: torch.Tensor) -> None:
    """Fits the person map's last layer, as a support vector machine, to find the chosen cells and no others."""
    network, head = peer.Network(variables, model.network.grids).to(inputs.device), variables["params"]["head"]
    levels = network.pyramid(network.backbone(inputs.permute(0, 3, 1, 2)))
    patches = torch.cat([functional.unfold(network.person(level), 3, padding=1).mT for level in levels], 1).cpu()
    signs = -torch.ones(patches.shape[:2])
    for image, count in enumerate(_PEOPLE.values()):
        signs[image, _cells(model, count)] = 1
    rows = functional.pad(patches, (0, 1), value=1.0).flatten(0, 1) * signs.reshape(-1, 1)
    support = (signs.flatten() > 0).nonzero()[:, 0]
    for _ in range(100):
        chosen = rows[support].double()
        pulls = torch.linalg.solve(chosen @ chosen.T + 0.1 * torch.eye(len(chosen)), chosen.new_ones(len(chosen)))
        solution = (pulls @ chosen).float()
        margins, worst = (rows @ solution).topk(100, largest=False)
        if margins[0] > 0.7:
            break
        support = torch.cat([support[pulls > 0], worst[margins < 1]]).unique()
    solution = _LOGIT * solution.numpy()
    head["person_output"] = {"kernel": solution[:-1].reshape(-1, 3, 3, 1).transpose(1, 2, 0, 3), "bias": solution[-1:]}
    head["mesh_output"]["bias"][peer.CONFIDENCE] = _LOGIT
