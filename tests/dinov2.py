"""A tiny DINOv2 with random weights, under the names that transformers gives them."""

import numpy as np
from safetensors.numpy import save_file

LAYERS, CHANNELS, SIDE = 2, 128, 5


def write_dinov2(folder, seed=0):
    shapes = {
        "embeddings.cls_token": (1, 1, CHANNELS),
        "embeddings.position_embeddings": (1, 1 + SIDE**2, CHANNELS),
        "embeddings.patch_embeddings.projection.weight": (CHANNELS, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (CHANNELS,),
    }
    linear = {f"attention.attention.{name}": (1, 1) for name in ("query", "key", "value")}
    linear |= {"attention.output.dense": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        for name, (outputs, inputs) in linear.items():
            shapes[f"{layer}.{name}.weight"] = outputs * CHANNELS, inputs * CHANNELS
            shapes[f"{layer}.{name}.bias"] = (outputs * CHANNELS,)
        for name in ("norm{}.weight", "norm{}.bias", "layer_scale{}.lambda1"):
            shapes |= {f"{layer}.{name.format(n)}": (CHANNELS,) for n in (1, 2)}
    rng = np.random.default_rng(seed)
    tensors = {
        name: rng.normal(0, 0.1 if shape[1:] else 0.7, shape).astype(np.float32) for name, shape in shapes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    return tensors
