"""Body Meshes as Points. `bmp_jax/config.py` describes every key, and docs/bmp.md the recipe and its scores.

python train.py --config configs/bmp.py:paper+crops --workdir runs/paper_crops
hmr label runs/paper_crops --depths --config configs/bmp.py:paper --out runs/paper_depths.npz
python train.py --config configs/bmp.py:paper --workdir runs/paper
"""

import dataclasses
import functools

from ml_collections import ConfigDict

from bmp_jax.config import BmpConfig
from hmr_core.bodies import licensed_body
from hmr_core.data.datasets import Locations
from smpl_jax.errors import InputError


def paper(config: ConfigDict) -> None:
    """The second stage as the paper's text has it; the released code fills its gaps. For eight GPUs."""
    locations, data = Locations.find(), config.data
    paper_synthetic(config)
    data.synthetic.weight = 0.0
    for name, weight in {"h36m": 0.6, "muco": 0.3, "posetrack": 0.3, "mpii": 0.3, "lspet": 0.3}.items():
        data[name].weight = weight
    data.coco.update(weight=0.3, split="train", year=2014)
    data["3dhp"].update(weight=0.1, split="all", cameras=(0, 1, 2, 4, 5, 6, 7, 8), whole_body=True)
    config.start_from, config.pseudo_depth = f"{_STAGES}_crops", f"{_STAGES}_depths.npz"
    config.real_bodies, config.occlusion.objects = str(locations.root("mosh")), str(locations.root("voc"))


def full(config: ConfigDict) -> None:
    """`paper` with the camera that measures better. Rows that are named alone change this."""
    paper(config)
    config.model.camera = "cell"


def released(config: ConfigDict) -> None:
    """The authors' code with its faults corrected: no depth, absolute errors, and their weights and occluders."""
    full(config)
    config.model.network.predicts_depth, config.pseudo_depth = False, ""
    config.loss.distance = "absolute"
    config.loss.weights.update(person=2.0, depth=0.0, ordinal=0.0, adversarial=1 / 60)
    config.occlusion.update(attempts=7, min_keypoints=12)


def paper_synthetic(config: ConfigDict) -> None:
    """`paper` in one stage and without its datasets: synthetic scenes, half and half with a COCO file if one is named.

    python train.py --config configs/bmp.py:paper_synthetic --workdir runs/paper
    """
    config.body.update(licensed_body())
    config.data.synthetic.size = config.model.canvas
    config.occlusion.placement = "keypoint"
    config.loss.weights.update(ordinal=0.1, adversarial=0.01)
    config.train.update(steps=150_000, batch_size=256, checkpoint_every=2000, log_every=50)
    config.decode.flip = True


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


def crowd(config: ConfigDict) -> None:
    """The whole method at the demo's size, on crowds, going on from the demo. The small-scale ablations change this.

    python train.py --config configs/bmp.py:crowd --workdir runs/crowd
    """
    demo(config)
    config.start_from = "runs/demo"
    config.model.update(canvas=(192, 128), scales=(24.0, 48.0, 96.0), focal=190.0)
    config.model.network.update(levels=(3, 4, 5), grids=(12, 8, 5))
    config.data.synthetic.update(level="crowd", size=(192, 128))
    config.occlusion.placement = "keypoint"
    config.loss.max_cells = 20
    config.loss.weights.ordinal = 1.0
    config.optimiser.learning_rate = 4e-3
    config.train.update(steps=500, batch_size=12, checkpoint_every=500)
    config.benchmark_level = "obstructed"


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


def starter_gpu(config: ConfigDict) -> None:
    """`starter` with adapters in DINOv2, wider layers, and a new scene for every example. It has not been trained.

    python train.py --config configs/bmp.py:starter_gpu --workdir runs/starter_gpu
    """
    _for_short_runs(config)
    config.imagenet = ""
    config.model.update(canvas=(448, 448), scales=(40.0, 110.0, 300.0), focal=540.0)
    config.model.look.side = 224
    network = config.model.network
    network.vit.update(pretrained="facebook/dinov2-small", depth=3)
    network.update(levels=(4, 5, 6), grids=(32, 32, 16), pyramid_channels=128, predicts_depth=False)
    network.update(person_channels=96, person_depth=2, mesh_channels=160, mesh_depth=3)
    config.data.synthetic.update(weight=0.9, level="lifelike", size=(448, 448), backgrounds="data/starter")
    config.data.synthetic.update(other_levels=("gathering", "full", "obstructed"), other_share=0.27)
    config.data.coco.update(weight=0.1, annotations="data/starter/train.json")
    config.augment.update(zoom=(0.7, 1.4), shift=0.1, colour=0.25, turn=3.0)
    config.occlusion.update(placement="keypoint", objects="data/starter/occluders", chance=0.15, area=(0.03, 0.2))
    config.loss.max_cells = 32
    config.loss.weights.update(person=2.0, depth=0.0)
    config.optimiser.update(learning_rate=2e-3, warmup_steps=60, weight_decay=0.05)
    config.backbone_rate = 1e-3
    config.train.update(steps=6000, batch_size=32, precision="bfloat16")
    config.decode.update(min_probability=0.0, min_confidence=0.0, min_proposal=0.07, overlooked=0.25)
    config.decode.update(min_score=0.4, min_score_in_company=0.32, max_similarity=0.4)
    config.benchmark_level = "gathering"


def starter(config: ConfigDict) -> None:
    """The shipped weights' recipe: narrow layers on a frozen DINOv2, and a second look at each person. For two cores.

    python -m tools.starter_data SOURCE data/starter
    python train.py --config configs/bmp.py:starter --workdir runs/starter
    """
    starter_gpu(config)
    config.model.network.vit.update(width=128, depth=1)
    config.model.network.update(pyramid_channels=64, person_channels=48, mesh_channels=96, mesh_depth=2)
    config.model.look.update(rank=0, width=128, depth=2, hidden=256)
    config.data.synthetic.update(other_levels=("gathering",), other_share=0.4)
    config.data.coco.weight = 0.2
    config.loss.looks, config.backbone_rate = 2, 0.0
    config.cache.update(examples=2400, scenes=4)
    config.optimiser.update(learning_rate=8e-3, warmup_steps=20)
    config.train.update(steps=5000, batch_size=4, precision="float32", checkpoint_every=400)


def fine_tune(config: ConfigDict) -> None:
    """Goes on from the starter weights, on one's own photos half and half with synthetic scenes.

    python train.py --config configs/bmp.py:fine_tune --workdir runs/mine --config.data.coco.annotations=FILE
    """
    starter(config)
    config.start_from = "starter"
    config.data.synthetic.update(weight=1.0, backgrounds="")
    config.data.coco.update(weight=1.0, annotations="")
    config.occlusion.objects = ""
    config.cache.examples = 400
    config.optimiser.learning_rate = 2e-3
    config.train.steps = 400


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


def crops(config: ConfigDict) -> None:
    """The first stage: single-person crops, from ImageNet, with no term that needs a second person or network."""
    side = 256 if config.body.licensed else min(config.model.canvas)
    config.model.canvas, config.crop = (side, side), 1.2
    config.start_from = config.pseudo_depth = ""
    config.loss.weights.update(person=1.0, ordinal=0.0, adversarial=0.0)
    data = config.data
    if data.h36m.weight:
        data.posetrack.weight, data.lsp.weight = 0.0, 0.3
        if not config.model.network.predicts_depth:  # the text learns depth on MuCo too; the code's mixture lacks it
            data.muco.weight = 0.0
    if config.body.licensed:
        config.optimiser.learning_rate = 2e-4
        config.train.update(steps=190_000, batch_size=512)


def lite(config: ConfigDict) -> None:
    """BMP-Lite."""
    config.model.canvas = (512, 512)


def no_3dhp(config: ConfigDict) -> None:
    """Without 3DHP and its composites, for a network that feeds LMT's test on them."""
    config.data["3dhp"].weight = config.data.muco.weight = 0.0


def no_ordinal(config: ConfigDict) -> None:
    config.loss.weights.ordinal, config.pseudo_depth = 0.0, ""


def no_occlusion(config: ConfigDict) -> None:
    config.occlusion.placement = "none"


def random_occlusion(config: ConfigDict) -> None:
    config.occlusion.placement = "random"


def absolute(config: ConfigDict) -> None:
    """The paper's camera channels."""
    config.model.camera = "absolute"


def _single_map(config: ConfigDict, joined_by: str) -> None:
    """Everyone on the finest grid."""
    model = config.model
    model.network.update(single_map=joined_by, grids=model.network.grids[:1])
    model.scales = (model.scales[len(model.scales) // 2],)


_STAGES = "runs/STAGES"
_SAME_FIRST_STAGE = ("lite", "no_ordinal")
VARIANTS = {
    variant.__name__: variant
    for variant in (
        demo,
        starter,
        starter_gpu,
        fine_tune,
        crowd,
        small,
        overfit,
        paper,
        full,
        released,
        paper_synthetic,
    )
}
ROWS = {
    **{row.__name__: row for row in (lite, no_3dhp, no_ordinal, no_occlusion, random_occlusion, absolute)},
    **{f"single_{name}": functools.partial(_single_map, joined_by=name) for name in ("sum", "concatenate", "convolve")},
    "crops": crops,
}


def get_config(variant: str = "paper") -> ConfigDict:
    """Takes a variant, rows after a `+` each, or rows alone, which then change `full`."""
    names = variant.split("+")
    base = names.pop(0) if names[0] in VARIANTS else "full"
    if unknown := [name for name in names if name not in ROWS]:
        raise InputError(
            f"The bmp config has no variant {unknown[0]!r}. Choose from: {', '.join(VARIANTS)}; "
            f"and add rows with +: {', '.join(ROWS)}."
        )
    config, rows = ConfigDict(dataclasses.asdict(BmpConfig())).lock(), [name for name in ROWS if name in names]
    for change in (VARIANTS[base], *(ROWS[name] for name in rows)):
        change(config)
    # An ablation must not start from a first stage that had what it leaves out.
    stages = "_".join([base, *(name for name in rows if name not in _SAME_FIRST_STAGE)])
    for key in ("start_from", "pseudo_depth"):
        config[key] = config[key].replace(_STAGES, f"runs/{stages}")
    return config
