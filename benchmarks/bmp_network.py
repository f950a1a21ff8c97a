"""BMP's network beside the same network in PyTorch: the paper's size, one 832×512 image, float32.

python benchmarks/bmp_network.py [--rounds N] [--torch-compile] [--default-allocator]

Weights are random, and both sides get the same. Times run from a NumPy image to NumPy maps.
"""

import argparse
import functools
from typing import Any

import jax
import numpy as np
import torch
from timing import race
from torch_bmp import TorchBMP

from bmp_jax.authors import MEAN_TENSORS, tensor_name
from bmp_jax.network import Network, NetworkConfig, infer, prepare
from hmr_core.nn.allocator import keep_freed_memory


def state_dict(variables: Any) -> dict[str, np.ndarray]:
    """Returns the variables in the authors' layout, with zero means."""
    tensors = {name: np.zeros(length, np.float32) for name, length in MEAN_TENSORS.items()}
    for path, array in jax.tree.leaves_with_path([variables["params"], variables["batch_stats"]]):
        name = tensor_name(tuple(entry.key for entry in path[1:]))
        tensors[name] = np.array(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array)
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=10, help="warm calls of each contender")
    parser.add_argument("--torch-compile", action="store_true", help="add torch.compile; takes minutes and a compiler")
    parser.add_argument("--default-allocator", action="store_true", help="let glibc unmap freed memory, for both sides")
    options = parser.parse_args()
    if not options.default_allocator:
        keep_freed_memory()
    # Both libraries would otherwise round a GPU's products to TF32.
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"

    config = NetworkConfig(predicts_depth=False)
    image = np.random.default_rng(0).standard_normal((1, 512, 832, 3), np.float32)
    variables = jax.device_get(jax.jit(Network(config).init)(jax.random.key(0), image))
    tensors = state_dict(variables)

    # Each side folds its weights in its first call, and is charged for it.
    prepared = functools.cache(lambda: prepare(config, variables))
    jitted = jax.jit(functools.partial(infer, config))

    @functools.cache
    def peer(compiled: bool) -> TorchBMP:
        network = TorchBMP(tensors, device)
        if compiled:
            network.forward = torch.compile(network.forward)
        return network

    contenders = {
        "hmr-jax": lambda: jax.device_get(jitted(prepared(), image)),
        "PyTorch": lambda: peer(False)(image),
    }
    if options.torch_compile:
        contenders["PyTorch, compiled"] = lambda: peer(True)(image)
    timings = race(contenders, options.rounds)
    ours, theirs = (jax.tree.leaves(contenders[name]()) for name in ("hmr-jax", "PyTorch"))
    difference = max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True))

    print("| Network | First call, s | Warm, ms | Warm CPU time, ms | Warm, relative to hmr-jax |")
    print("| --- | --- | --- | --- | --- |")
    for name, (first, warm, cpu) in timings.items():
        print(f"| {name} | {first:.1f} | {warm * 1e3:.0f} | {cpu * 1e3:.0f} | {warm / timings['hmr-jax'].warm:.2f} |")
    print(f"\njax {jax.__version__}, torch {torch.__version__}, {device}, {torch.get_num_threads()} threads.", end=" ")
    print(f"Best of {options.rounds} interleaved calls. The maps differ by at most {difference:.0e}.")


if __name__ == "__main__":
    main()
