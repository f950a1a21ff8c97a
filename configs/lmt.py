"""Learnable Human Mesh Triangulation. `lmt_jax/config.py` describes every key; docs/lmt.md has the variants' scores.

The paper's stages run in this order, and each looks for the earlier ones where these commands leave them:

python train.py --config configs/lmt.py:paper_2d --workdir runs/lmt_2d
python train.py --config configs/lmt.py:paper_pelvis --workdir runs/lmt_pelvis
python train.py --config configs/lmt.py:paper --workdir runs/lmt_paper --config.single_view.source=BMP_RUN
python train.py --config configs/lmt.py:paper_3dhp --workdir runs/lmt_3dhp --config.single_view.source=BMP_RUN

Add `+row` to a variant for a row of the paper's tables, as in `paper+softmax` or `paper_2d+r50_224`.
"""

import dataclasses
import functools

from ml_collections import ConfigDict

from hmr_core.bodies import licensed_body
from hmr_core.data.datasets import NAMES, Locations
from hmr_core.nn.vit import VitConfig
from lmt_jax.backbone import BackboneConfig
from lmt_jax.config import LmtConfig
from smpl_jax.errors import InputError


def paper(config: ConfigDict) -> None:
    """The paper's main result: 17.59 mm MPJPE and 23.70 mm MPVE on Human3.6M, after 3.5 days on one GPU (quoted)."""
    config.body.update(licensed_body(("model", "h36m_regressor")))
    config.data.synthetic.weight, config.data.h36m.weight = 0.0, 1.0
    config.start_from = ("runs/lmt_2d", "runs/lmt_pelvis")
    config.model.framing = "box"
    config.model.network.mask_views = False
    config.single_view.update(required=True, withheld=0.0)
    config.sampling.update(drop_view=0.0, pelvis="algebraic")
    config.fit.update(solver="adam", vposer=str(Locations.find().file("vposer")))
    config.find.update(boxes="dataset", pelvis="algebraic")
    # Fifteen passes over the 159,181 frames that Learnable Triangulation trains on.
    config.train.update(steps=796_000, batch_size=3, checkpoint_every=5000)


def paper_2d(config: ConfigDict) -> None:
    """The backbone's pretraining on 2D heatmaps, from ImageNet, on COCO and MPII. The paper gives no schedule."""
    _pelvis_only(config)
    config.imagenet, config.start_from = "timm/resnet152.tv_in1k", ()
    config.data.synthetic.views = 1
    config.data.h36m.weight, config.data.mpii.weight = 0.0, 0.3  # about MPII's labelled photos for each of COCO's
    config.data.coco.split = "train"
    config.sampling.views = 1
    config.augment.update(flip=0.5, zoom=(0.65, 1.1), shift=0.05)
    config.loss.heatmaps = 1.0
    config.optimiser.update(learning_rate=1e-3, decay_share=0.35)
    config.train.update(steps=650_000, batch_size=32)


def paper_pelvis(config: ConfigDict) -> None:
    """The algebraic network, with Learnable Triangulation's loss, rate and batch, for 60 epochs of 15,000."""
    _pelvis_only(config)
    config.start_from = ("runs/lmt_2d",)
    config.loss.triangulation = 1.0
    config.optimiser.learning_rate = 1e-5
    config.train.update(steps=112_500, batch_size=8)


def paper_3dhp(config: ConfigDict) -> None:
    """`paper`, fine-tuned on bodies that `hmr fit` has fitted to MPI-INF-3DHP. The paper gives no length for it."""
    paper(config)
    config.data.h36m.weight = 0.0
    config.data["3dhp"].update(weight=1.0, split="train", cameras=(0, 2, 7, 8), bodies="fitted")
    config.start_from = ("runs/lmt_paper",)
    config.train.steps = 100_000


def paper_8gpu(config: ConfigDict) -> None:
    """`paper` on eight GPUs, each with the paper's batch of 3: the same 15 epochs in an eighth of the steps.

    python train.py --config configs/lmt.py:paper_8gpu --workdir runs/lmt_paper --config.single_view.source=BMP_RUN
    BatchNorm sees all 24. Adam's rates grow by the square root of 8, after a warm-up. It has not been trained.
    """
    paper(config)
    config.train.update(steps=config.train.steps // 8, batch_size=24, checkpoint_every=1000)
    config.optimiser.update(learning_rate=2.8e-3, warmup_steps=1000)
    config.backbone_rate = 2.8e-4


def demo(config: ConfigDict) -> None:
    """Tiny networks on one backbone, from scratch, on the synthetic solo level. Minutes on two cores, no download.

    python train.py --config configs/lmt.py:demo --workdir runs/lmt
    """
    config.model.crop = 64
    network = config.model.network
    network.backbone.resnet.update(blocks=(0, 1, 1), widths=(32, 48, 64), bottleneck=False, stem="patch")
    network.backbone.deconvolutions = (48, 32)
    network.v2v.update(front_size=1, front_width=24, front_blocks=0, widths=(24, 48, 64), skip_blocks=False)
    network.v2v.update(back_layers=0)
    network.update(confidence_widths=(), confidence_hidden=(), heatmap_gain=4.0, shared_backbone=True)
    network.update(channels=24, grid=16, side=2.3)
    config.data.synthetic.update(level="solo", size=(112, 112))
    config.augment.update(zoom=(0.75, 1.05), shift=0.05)
    config.loss.update(points=3.0, heatmap_entropy=0.2, triangulation=2e-4)
    config.optimiser.update(name="muon", learning_rate=0.02, warmup_steps=30, warmup_from=0.1, decay_share=0.7)
    config.optimiser.update(weight_decay=0.01, max_gradient_norm=5.0)
    config.backbone_rate = 0.0
    config.train.update(steps=1200, batch_size=8, checkpoint_every=400)
    config.benchmark_level = "solo"


def starter(config: ConfigDict) -> None:
    """The shipped weights' recipe: the algebraic network alone, on the frozen heatmaps of BMP's. Minutes on two cores.

    python train.py --config configs/lmt.py:starter --workdir runs/lmt_starter
    """
    starter_gpu(config)
    config.landmarks_from = "starter"
    config.model.network.backbone.vit.update(rank=0, width=128, depth=2)
    config.model.network.volumetric, config.loss.points = False, 0.0
    config.optimiser.update(name="adam", learning_rate=1e-3, warmup_steps=5)
    config.train.update(steps=30, batch_size=2, precision="float32")


def starter_gpu(config: ConfigDict) -> None:
    """`starter` with a small volumetric network, on the heatmaps of BMP's `starter_gpu`. It has not been trained.

    python train.py --config configs/lmt.py:starter_gpu --workdir runs/lmt_starter_gpu
    """
    demo(config)
    config.landmarks_from = "runs/starter_gpu"
    config.model.crop = 224
    network = config.model.network
    network.backbone = dataclasses.asdict(BackboneConfig(vit=VitConfig("facebook/dinov2-small", rank=32)))
    network.v2v.update(front_width=48, widths=(48, 64, 80))
    network.update(heatmap_gain=20.0, channels=48, grid=32, visibility=False)
    config.data.synthetic.update(level="lifelike", size=(320, 320), backgrounds="data/starter")
    config.augment.update(zoom=(0.7, 1.05), colour=0.25)
    config.sampling.pelvis_noise = 0.06
    config.optimiser.learning_rate = 0.012
    config.train.update(steps=4000, batch_size=16, checkpoint_every=1000, precision="bfloat16")
    config.find.consensus = True
    config.benchmark_level = "lifelike"


def _pelvis_only(config: ConfigDict) -> None:
    paper(config)
    config.model.network.update(volumetric=False, visibility=False)
    config.loss.points = 0.0
    config.backbone_rate = 0.0


def softmax(config: ConfigDict) -> None:
    """No visibility."""
    config.model.network.visibility = False


def lt_fitting(config: ConfigDict) -> None:
    """The network predicts 17 joints, and the body is fitted to those."""
    config.model.predicts = "joints"
    config.model.network.update(points=17, visibility=False)
    config.data["3dhp"].bodies = "auto"  # joints need no fitted meshes


def no_regularisers(config: ConfigDict) -> None:
    """Changes only the fit. `evaluate.py --no-regularisers` does the same with weights that are already trained."""
    config.fit.update(solver="adam", regularised=False)


def r50_224(config: ConfigDict) -> None:
    """ResNet-50 on 224-pixel crops. Every stage needs it."""
    config.model.crop = 224
    config.model.network.backbone.resnet.blocks = (3, 4, 6, 3)
    config.imagenet = config.imagenet and "timm/resnet50.tv_in1k"
    config.start_from = tuple(f"{run}_r50" for run in config.start_from)


def synthetic(config: ConfigDict) -> None:
    """Synthetic scenes in place of the paper's datasets, for someone who has none of them."""
    for name in set(NAMES) - {"coco"}:
        config.data[name].weight = 0.0
    config.data.coco.split = ""
    config.data.synthetic.weight = 1.0


def _heatmap(config: ConfigDict, grid: int) -> None:
    """At 16 voxels a side, V2V drops its deepest level."""
    network = config.model.network
    regained = network.v2v.widths[-1:] if network.grid == 16 < grid else ()
    network.grid, network.v2v.widths = grid, (*network.v2v.widths, *regained)[: grid.bit_length()]


def _vertices(config: ConfigDict, count: int) -> None:
    """The paper compares the numbers of vertices at a heatmap of 16."""
    _heatmap(config, 16)
    config.model.network.points = count


VARIANTS = {
    variant.__name__: variant
    for variant in (demo, starter, starter_gpu, paper_2d, paper_pelvis, paper, paper_8gpu, paper_3dhp)
}
ROWS = {
    **{row.__name__: row for row in (softmax, lt_fitting, no_regularisers, r50_224, synthetic)},
    **{f"heatmap_{grid}": functools.partial(_heatmap, grid=grid) for grid in (16, 32, 64)},
    **{f"vertices_{count}": functools.partial(_vertices, count=count) for count in (54, 108, 216, 431, 6890)},
}


def get_config(variant: str = "paper") -> ConfigDict:
    """Takes a variant, rows after a `+` each, or rows alone, which then change `paper`."""
    names = variant.split("+")
    base = names.pop(0) if names[0] in VARIANTS else "paper"
    if unknown := [name for name in names if name not in ROWS]:
        raise InputError(
            f"The lmt config has no variant {unknown[0]!r}. Choose from: {', '.join(VARIANTS)}; "
            f"and add rows with +: {', '.join(ROWS)}."
        )
    config = ConfigDict(dataclasses.asdict(LmtConfig())).lock()
    for change in (VARIANTS[base], *(ROWS[name] for name in names)):
        change(config)
    return config
