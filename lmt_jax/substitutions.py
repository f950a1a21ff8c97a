"""Every way in which a predictor differs from the paper's, in words for a report."""

from typing import Any

from hmr_core.weights import Provenance
from lmt_jax.config import LmtConfig
from lmt_jax.network import NetworkConfig
from smpl_jax import BodyModel

_PAPER = NetworkConfig()
_PAPER_CROP = 384


def substitutions(
    config: LmtConfig, body: BodyModel, single_view: dict[str, Any] | None, provenance: Provenance
) -> list[str]:
    """Lists them for some weights, given the description of the single-view method that they now run with."""
    model, network, fit = config.model, config.model.network, config.fit
    volumetric, vertices = network.volumetric, network.volumetric and model.predicts == "vertices"
    resnet, vit = network.backbone.resnet, network.backbone.vit.pretrained
    found = {
        "Body: the open body, in place of SMPL": body.fingerprint.is_open,
        "Joints: the body's own estimate of Human3.6M's, in place of J_regressor_h36m": (
            body.fingerprint.is_open or "h36m" not in body.supplied_regressors
        ),
        "Training data: includes synthetic scenes": any(name.startswith("synthetic") for name in provenance.seen),
        f"Backbone: {list(resnet.blocks)} blocks of widths {list(resnet.widths)}, in place of ResNet-152": (
            (resnet.blocks, resnet.widths) != (_PAPER.backbone.resnet.blocks, _PAPER.backbone.resnet.widths)
        ),
        f"Backbone: {vit} with keypoint heatmaps, in place of ResNet-152": bool(vit),
        "Backbone: shared with the pelvis network": volumetric and network.shared_backbone,
        f"Crops: {model.crop} pixels, in place of {_PAPER_CROP}": model.crop != _PAPER_CROP,
        "Crops: from cameras aimed at the person, in place of cut-out boxes": model.framing != "box",
        "Pixel geometry: Learnable Triangulation's, as its weights expect": network.geometry == "lt",
        f"Cuboid: {network.grid}³ voxels over {network.side:g} m, in place of 64³ over 2 m": (
            volumetric and (network.grid, network.side) != (_PAPER.grid, _PAPER.side)
        ),
        f"V2V: widths {list(network.v2v.widths)} on {network.channels} channels, in place of the paper's layers": (
            volumetric and (network.v2v, network.channels) != (_PAPER.v2v, _PAPER.channels)
        ),
        "Softmax over views: leaves out those that miss a voxel": volumetric and network.mask_views,
        "Pelvis in training: the true one with noise, in place of the algebraic network's": (
            volumetric and provenance.fingerprint is not None and config.sampling.pelvis != "algebraic"
        ),
        "Pelvis: from whatever found the person, where it gave one": volumetric and config.find.pelvis != "algebraic",
        "Points: 17 joints by algebraic triangulation, with no volumetric network": not volumetric,
        "Triangulation: the views first vote on each joint": config.find.consensus,
        "Points: 17 joints, in place of sub-vertices (LT-fitting)": volumetric and not vertices,
        f"Points: our own choice of {network.points} sub-vertices; the paper's 108 are unpublished": vertices,
        "Visibility: none (the softmax baseline)": vertices and not network.visibility,
        _visibility(config, single_view): vertices and network.visibility,
        "Fit: Levenberg-Marquardt with a Gaussian pose prior, in place of Adam with VPoser": fit.solver != "adam",
        "Fit: our own pose prior, in place of VPoser": fit.solver == "adam" and not fit.vposer,
        "Fit: no regularisers": not fit.regularised,
    }
    return [text for text, applies in found.items() if applies]


def _visibility(config: LmtConfig, single_view: dict[str, Any] | None) -> str:
    first_pass = "LMT's own first pass"
    now = f"{single_view.get('method')} ({single_view.get('weights')})" if single_view else first_pass
    text = f"Visibility: from {now}, in place of I2L-MeshNet"
    return f"{text}; in training, from {config.single_view.source or first_pass}"
