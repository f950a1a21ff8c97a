"""Body Meshes as Points. `bmp_jax/config.py` describes every key; docs/evaluation.md has the variants' scores."""

import dataclasses

from ml_collections import ConfigDict

from bmp_jax.config import BmpConfig
from hmr_core.bodies import licensed_body
from smpl_jax.errors import InputError


def paper(config: ConfigDict) -> None:
    """The paper's network, loss, and second stage's data and schedule. Sized for eight GPUs, with licensed files.

    python train.py --config configs/bmp.py:paper --workdir runs/paper
    """
    paper_synthetic(config)
    data = config.data
    data.synthetic.weight = 0.0
    for name, weight in {"h36m": 0.6, "muco": 0.3, "posetrack": 0.3, "mpii": 0.3, "lspet": 0.3}.items():
        data[name].weight = weight
    data.coco.update(weight=0.3, split="train", year=2014)
    data["3dhp"].update(weight=0.1, split="all", cameras=(0, 1, 2, 4, 5, 6, 7, 8), whole_body=True)


def paper_synthetic(config: ConfigDict) -> None:
    """`paper` without its datasets: synthetic scenes, half and half with a COCO file if one is named.

    python train.py --config configs/bmp.py:paper_synthetic --workdir runs/paper
    """
    config.body.update(licensed_body())
    config.data.synthetic.size = config.model.canvas
    config.train.update(steps=150_000, batch_size=256, checkpoint_every=2000, log_every=50)


def demo(config: ConfigDict) -> None:
    """A tiny network, from scratch, on the easy synthetic level. Minutes on two cores, with no download.

    python train.py --config configs/bmp.py:demo --workdir runs/demo
    Expect a recall and precision near 90%, and an MPJPE near 100 mm.
    """
    _for_short_runs(config)
    config.imagenet = ""
    config.model.update(canvas=(128, 128), scales=(56.0,), focal=170.0)
    network = config.model.network
    network.backbone.update(
        blocks=(0, 1, 2, 1), widths=(32, 48, 96, 128), bottleneck=False, stem="patch", norm="batch", frozen_stages=0
    )
    network.update(levels=(4,), grids=(8,), pyramid_channels=96)
    network.update(person_channels=32, person_depth=1, mesh_channels=128, mesh_depth=2)
    config.data.synthetic.update(level="easy", size=(128, 128))
    config.augment.flip = 0.0  # a mirror image would exchange the outfit's left and right colours
    config.loss.max_cells = 6
    config.optimiser.learning_rate = 6e-3
    config.train.update(steps=1000, batch_size=32, checkpoint_every=250)
    config.decode.update(min_probability=0.3, min_confidence=0.3)
    config.benchmark_level = "easy"


def small(config: ConfigDict) -> None:
    """ImageNet's ResNet-18 on a 256x256 canvas, for synthetic scenes mixed with photos. Half an hour on two cores.

    python train.py --config configs/bmp.py:small --workdir runs/small --config.data.coco.annotations=FILE
    """
    _for_short_runs(config)
    config.imagenet = "timm/resnet18.a1_in1k"
    config.model.update(canvas=(256, 256), scales=(32.0, 64.0, 128.0), focal=307.0)
    network = config.model.network
    network.backbone.update(blocks=(2, 2, 2, 2), bottleneck=False, frozen_stages=2)
    network.update(levels=(3, 4, 5), grids=(20, 14, 8), pyramid_channels=96)
    network.update(person_channels=64, person_depth=2, mesh_channels=128, mesh_depth=3)
    config.data.synthetic.size = (256, 192)
    config.augment.update(zoom=(0.8, 1.8), shift=0.15, colour=0.3)
    config.loss.max_cells = 16
    config.optimiser.learning_rate = 3e-3
    config.backbone_rate = 1e-3
    config.train.update(steps=3000, batch_size=8, checkpoint_every=500)
    config.decode.update(min_confidence=0.0, min_score=0.25)


def overfit(config: ConfigDict) -> None:
    """`small` on a few photos alone, unchanged. It must learn them by heart, or their labels are read wrongly.

    python train.py --config configs/bmp.py:overfit --workdir runs/overfit --config.data.coco.annotations=FILE
    """
    small(config)
    config.model.network.backbone.frozen_stages = 4
    config.backbone_rate = 0.0
    config.data.synthetic.weight = 0.0
    config.augment.update(flip=0.0, zoom=(1.0, 1.0), shift=0.0, colour=0.0)
    config.loss.max_cells = 32
    config.train.update(steps=600, batch_size=4)


def _for_short_runs(config: ConfigDict) -> None:
    """Departures from the paper that make a network learn in thousands of steps."""
    config.model.camera = "cell"
    config.loss.update(distance="absolute", pixel_unit="person")
    config.loss.weights.update(pose=4.0, vertices=0.0, keypoints_3d=8.0, keypoints_2d=12.0, depth=0.01)
    config.optimiser.update(name="muon", warmup_steps=30, warmup_from=0.1, decay_share=0.7)
    config.optimiser.update(weight_decay=0.01, max_gradient_norm=5.0)
    config.decode.max_similarity = 0.5


VARIANTS = {variant.__name__: variant for variant in (demo, small, overfit, paper, paper_synthetic)}


def get_config(variant: str = "paper") -> ConfigDict:
    if variant not in VARIANTS:
        raise InputError(f"The bmp config has no variant {variant!r}. Choose from: {', '.join(VARIANTS)}.")
    config = ConfigDict(dataclasses.asdict(BmpConfig())).lock()
    VARIANTS[variant](config)
    return config
