"""Every setting of Learnable Human Mesh Triangulation.

The networks, the loss and the optimiser default to the paper's. Where another default serves a user's own rig better,
its description says what the paper does, and the paper's variants in configs/lmt.py pin that.
"""

import dataclasses
from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from hmr_core.bodies import BodyConfig
from hmr_core.data.augment import AugmentConfig
from hmr_core.data.data_config import DataConfig, SyntheticSource
from hmr_core.settings import Share
from hmr_core.training.optimisers import OptimiserConfig
from hmr_core.training.task import TrainConfig
from lmt_jax.network import NetworkConfig
from smpl_jax.skeletons import H36M


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The networks, and the meaning of their inputs and outputs.

    Attributes:
        crop: The side of each view's crop, in pixels.
        framing: "aimed" turns each camera towards the person and holds it upright, and turns the cuboid towards the
            nearest camera, so that nothing depends on the world's axes. The paper's "box" cuts the box out of the
            undistorted image, and keeps the cuboid to the world's axes.
        predicts: `network.points` sub-vertices, or Human3.6M's 17 joints as in the LT-fitting baseline.
    """

    network: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    crop: PositiveInt = 384
    framing: Literal["aimed", "box"] = "aimed"
    predicts: Literal["vertices", "joints"] = "vertices"

    def __post_init__(self) -> None:
        network = self.network
        if self.crop % (stride := network.backbone.coarsest):
            raise ValueError(f"crop must be a multiple of {stride}, not {self.crop}")
        if self.predicts == "joints" and (network.points != len(H36M) or network.visibility):
            raise ValueError(f"predicting joints needs network.points={len(H36M)} and network.visibility=False")


@dataclasses.dataclass(frozen=True)
class SingleViewConfig:
    """Where training's single-view meshes come from. Without a source, LMT's own first pass makes them.

    Attributes:
        source: A single-view method's run folder or weights, or the `.npz` that `hmr label` made with them.
        required: Refuse to use the first pass, as the paper has none.
        withheld: The share of examples that get no visibility, which is what a first pass has to do without.
    """

    source: str = ""
    required: bool = False
    withheld: Share = 0.3


@dataclasses.dataclass(frozen=True)
class SamplingConfig:
    """How a scene becomes an example.

    Attributes:
        views: The most that an example holds. A scene with more gives a random choice.
        drop_view: The chance that each view after the second is left out, so that any number works. The paper's is 0.
        pelvis: What centres the cuboid: the true pelvis moved by `pelvis_noise` metres on each axis, or the algebraic
            network's estimate, as in the paper.
    """

    views: PositiveInt = 4
    drop_view: Share = 0.15
    pelvis: Literal["noisy", "algebraic"] = "noisy"
    pelvis_noise: NonNegativeFloat = 0.04


@dataclasses.dataclass(frozen=True)
class LossWeights:
    """The factor on each term. A term with a factor of zero is not computed, and a network with no term is frozen.

    Attributes:
        points: The paper's L1 distance of the predicted points, in metres.
        heatmaps: The squared error of the 2D heatmaps, as in the paper's pretraining.
        heatmap_entropy: Their cross-entropy, which is learnt far sooner from scratch.
        triangulation: The algebraic network's error in 3D.
    """

    points: NonNegativeFloat = 1.0
    heatmaps: NonNegativeFloat = 0.0
    heatmap_entropy: NonNegativeFloat = 0.0
    triangulation: NonNegativeFloat = 0.0

    @property
    def trains_pelvis(self) -> bool:
        return bool(self.heatmaps or self.heatmap_entropy or self.triangulation)

    @property
    def needs_rig(self) -> bool:
        return bool(self.points or self.triangulation)


@dataclasses.dataclass(frozen=True)
class FitConfig:
    """From predicted points to a body.

    Attributes:
        solver: "lm" is `smpl_jax`'s default. The paper's is "adam".
        vposer: For "adam": a VPoser checkpoint, as in the paper. Empty means the prior that ships with `smpl_jax`.
        regularised: False zeroes the weights of "adam"'s latent, shape, wrist and angle terms.
    """

    solver: Literal["lm", "adam"] = "lm"
    vposer: str = ""
    regularised: bool = True

    def __post_init__(self) -> None:
        if self.solver != "adam" and not self.regularised:
            raise ValueError("only the adam solver's regularisers can be turned off")


@dataclasses.dataclass(frozen=True)
class FindConfig:
    """How people are found at prediction.

    Attributes:
        boxes: In the synthetic benchmark: "found" in the images, or the "dataset"'s, as in the paper.
        pelvis: "detected" takes the pelvis of whatever found the person, if it gave one. The paper's "algebraic"
            always asks the algebraic network.
        min_score: The lowest agreement between the views at which LMT's own search believes in a person.
        consensus: Whether the algebraic network's heatmaps vote on each joint before it is triangulated, and a frame's
            own fit to joints discounts outliers, as a track's always does. Without a volumetric network, they then look
            and vote a second time.
    """

    boxes: Literal["found", "dataset"] = "found"
    pelvis: Literal["detected", "algebraic"] = "detected"
    min_score: Share = 0.3
    consensus: bool = False


def _adam() -> OptimiserConfig:
    return OptimiserConfig("adam", 1e-3, warmup_steps=0, weight_decay=0.0, max_gradient_norm=1e9)


@dataclasses.dataclass(frozen=True)
class LmtConfig:
    """A whole run.

    Attributes:
        imagenet: Every ResNet's first weights: a Hugging Face name or a file. Empty starts from random ones.
        start_from: "starter", runs, weights files or Learnable Triangulation's checkpoints. Each in turn gives every
            layer that fits, and the first one's backbone also starts a volumetric backbone that none of them has.
        backbone_rate: If set, the backbones have their own Adam at this learning rate, on the optimiser's schedule.
            A ViT's adapters, neck and heatmaps train only then.
        benchmark_level: The level of the synthetic benchmark that `evaluate.py` defaults to for these weights.
        landmarks_from: BMP's weights, whose second look starts a ViT backbone before `start_from` has its turn.
    """

    method: Literal["lmt"] = "lmt"
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    body: BodyConfig = dataclasses.field(default_factory=BodyConfig)
    imagenet: str = ""
    start_from: tuple[str, ...] = ()
    single_view: SingleViewConfig = SingleViewConfig()
    data: DataConfig = dataclasses.field(default_factory=lambda: DataConfig(SyntheticSource(views=4)))
    sampling: SamplingConfig = SamplingConfig()
    augment: AugmentConfig = dataclasses.field(default_factory=lambda: AugmentConfig(flip=0.0))
    loss: LossWeights = LossWeights()
    optimiser: OptimiserConfig = dataclasses.field(default_factory=_adam)
    backbone_rate: NonNegativeFloat = 1e-4
    train: TrainConfig = dataclasses.field(default_factory=lambda: TrainConfig(batch_size=3))
    fit: FitConfig = FitConfig()
    find: FindConfig = FindConfig()
    benchmark_level: str = "full"
    landmarks_from: str = ""

    def __post_init__(self) -> None:
        if bool(self.loss.points) != self.model.network.volumetric:
            raise ValueError("loss.points must be above zero with model.network.volumetric, and zero without it")
        if not (self.loss.points or self.loss.trains_pelvis):
            raise ValueError("every factor of loss is zero, so nothing would be trained")
        if self.model.network.shared_backbone and not self.loss.trains_pelvis:
            raise ValueError("a shared backbone changes under the pelvis network, so loss needs a term for that too")
        single_view = self.single_view
        if self.model.network.visibility and not (single_view.source or single_view.required or single_view.withheld):
            raise ValueError("a first pass needs single_view.withheld above 0, or else a single_view.source")
        if self.loss.needs_rig and self.augment.flip:
            raise ValueError("augment.flip must be 0 with a 3D loss: mirrored views show no person of this world")
        if self.loss.needs_rig and self.sampling.views < 2:
            raise ValueError("a 3D loss needs sampling.views of 2 or more")
