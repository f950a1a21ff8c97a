"""Body Meshes as Points. `bmp_jax/config.py` describes every key; docs/training.md has each variant's scores."""

import dataclasses

from ml_collections import ConfigDict

from bmp_jax.config import BmpConfig
from smpl_jax.errors import InputError


def paper(config: ConfigDict) -> None:
    """The paper's network, loss and second-stage schedule. Days on eight GPUs, with the user's licensed files.

    python train.py --config configs/bmp.py:paper --workdir runs/paper
    """
    config.body.update(
        model="data/SMPL_NEUTRAL.pkl",
        extra_regressor="data/J_regressor_extra.npy",
        h36m_regressor="data/J_regressor_h36m.npy",
        mean_params="data/smpl_mean_params.npz",
        licensed=True,
    )
    config.data.synthetic.size = config.model.canvas
    config.train.update(steps=150_000, batch_size=256, checkpoint_every=2000, log_every=50)


def demo(config: ConfigDict) -> None:
    """A tiny network, from scratch, on the easy synthetic level. Minutes on two cores, with no download.

    python train.py --config configs/bmp.py:demo --workdir runs/demo
    """
    config.imagenet = ""
    config.model.update(canvas=(128, 128), scales=(56.0,), camera="cell", focal=170.0)
    network = config.model.network
    network.backbone.update(
        blocks=(0, 1, 2, 1), widths=(32, 48, 96, 128), bottleneck=False, stem="patch", norm="batch", frozen_stages=0
    )
    network.update(levels=(4,), grids=(8,), pyramid_channels=96)
    network.update(person_channels=32, person_depth=1, mesh_channels=128, mesh_depth=2)
    config.data.synthetic.update(level="easy", size=(128, 128))
    config.augment.flip = 0.0  # a mirror image would exchange the outfit's left and right colours
    config.loss.update(distance="absolute", pixel_unit="person", max_cells=6)
    config.loss.weights.update(pose=4.0, vertices=0.0, keypoints_3d=8.0, keypoints_2d=12.0, depth=0.01)
    config.optimiser.update(name="muon", learning_rate=6e-3, warmup_steps=30, warmup_from=0.1, decay_share=0.7)
    config.optimiser.update(weight_decay=0.01, max_gradient_norm=5.0)
    config.train.update(steps=2000, batch_size=32, checkpoint_every=1000, log_every=50)
    config.decode.update(min_probability=0.3, min_confidence=0.3, max_candidates=32, max_people=16)
    config.benchmark_level = "easy"


VARIANTS = {variant.__name__: variant for variant in (demo, paper)}


def get_config(variant: str = "paper") -> ConfigDict:
    if variant not in VARIANTS:
        raise InputError(f"The bmp config has no variant {variant!r}. Choose from: {', '.join(VARIANTS)}.")
    config = ConfigDict(dataclasses.asdict(BmpConfig())).lock()
    VARIANTS[variant](config)
    return config
