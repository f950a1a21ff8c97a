"""LMT's volumetric network beside the same in PyTorch, stage by stage: the paper's size, four views, float32.

python benchmarks/lmt_network.py [--rounds N] [--default-allocator]

Weights are random. Both sides get the same weights, and each stage the same inputs, already on the device.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from timing import race
from torch_lmt import TorchLMT

from hmr_core.geometry.camera import Camera
from hmr_core.nn.allocator import keep_freed_memory
from lmt_jax.network import Network, NetworkConfig, prepare
from lmt_jax.volume import cuboid_axes, soft_argmax, unproject

VIEWS, CROP = 4, 384


def ring(side: int) -> np.ndarray:
    """Projections of cameras about the cuboid, onto maps of this side. Each misses some of its corners."""
    angles = 2 * np.pi * np.arange(VIEWS) / VIEWS + 0.3
    positions = np.stack([4 * np.cos(angles), np.ones(VIEWS), 4 * np.sin(angles)], axis=1)
    camera = Camera.from_focal(1.7 * side, (side, side))
    return np.float32([camera.looking_at(np.zeros(3), position=position).projection for position in positions])


def contenders(config: NetworkConfig, device: str) -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    """Returns each stage as a call of ours and a call of the peer's."""
    rng, network = np.random.default_rng(0), Network(config)
    crops = rng.integers(0, 256, (1, VIEWS, CROP, CROP, 3), np.uint8)
    visibility = rng.random((1, VIEWS, config.points), np.float32)
    projections, axes = ring(CROP // config.backbone.stride)[None], cuboid_axes(config.grid, config.side)
    variables = jax.device_get(jax.jit(network.init)(jax.random.key(0), crops))
    peer, prepared = TorchLMT(config, variables, device), prepare(variables)

    def stage(method: Callable[..., jax.Array], *arguments: Any) -> Callable[[], jax.Array]:
        jitted, arguments = jax.jit(functools.partial(network.apply, method=method)), jax.device_put(arguments)
        return lambda: jitted(prepared, *arguments).block_until_ready()

    def peer_stage(method: Callable[..., torch.Tensor], *arguments: torch.Tensor) -> Callable[[], torch.Tensor]:
        @torch.inference_mode()
        def call() -> torch.Tensor:
            result = method(*arguments)
            if device == "cuda":
                torch.cuda.synchronize()
            return result.movedim(1, -1) if result.ndim > 3 else result

        return call

    def tensor(array: Any) -> torch.Tensor:
        return torch.tensor(np.asarray(array), device=device)

    backbone = stage(lambda net, crops, seen: net.fusion(net.features(crops), seen), crops, visibility)
    maps = backbone()
    lift = stage(lambda _, *arrays: unproject(*arrays, axes), maps, projections, np.ones((1, VIEWS), bool))
    volume = lift()
    v2v = stage(lambda net, volume: net.v2v(volume), volume)
    logits = v2v()
    return {
        "Backbone": (backbone, peer_stage(peer.backbone, tensor(crops[0]), tensor(visibility[0]))),
        "Unprojection": (lift, peer_stage(peer.unproject, tensor(maps[0]).movedim(-1, 1), tensor(projections[0]))),
        "V2V": (v2v, peer_stage(peer.v2v, tensor(volume).movedim(-1, 1))),
        "Soft-argmax": (
            stage(lambda _, logits: soft_argmax(logits, axes), logits),
            peer_stage(peer.soft_argmax, tensor(logits).movedim(-1, 1)),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="warm calls of each contender")
    parser.add_argument("--default-allocator", action="store_true", help="let glibc unmap freed memory, for both sides")
    options = parser.parse_args()
    if not options.default_allocator:
        keep_freed_memory()
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    if device == "cuda":  # Both libraries would otherwise round products to TF32.
        jax.config.update("jax_default_matmul_precision", "highest")
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True

    seconds, differences = {}, {}
    for name, (ours, theirs) in contenders(NetworkConfig(), device).items():
        timings = race({"ours": ours, "theirs": theirs}, options.rounds).values()
        seconds[name] = np.array([[timing.warm, timing.warm_cpu] for timing in timings])
        expected = theirs().cpu().numpy()
        differences[name] = np.abs(np.asarray(ours()) - expected).max() / np.abs(expected).max()
    seconds["All"] = sum(seconds.values())

    print("| Stage | hmr-jax, ms | PyTorch, ms | Ratio | Ratio of CPU time |")
    print("| --- | --- | --- | --- | --- |")
    for name, ((ours, our_cpu), (theirs, their_cpu)) in seconds.items():
        print(f"| {name} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {theirs / ours:.2f} | {their_cpu / our_cpu:.2f} |")
    print(f"\njax {jax.__version__}, torch {torch.__version__}, {device}, {torch.get_num_threads()} threads.", end=" ")
    print(f"Best of {options.rounds} interleaved calls. Largest differences, as shares of the largest value:", end=" ")
    print(", ".join(f"{name} {difference:.0e}" for name, difference in differences.items()))


if __name__ == "__main__":
    main()
