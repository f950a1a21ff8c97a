"""Body parameters from vertices, 3D joints or 2D keypoints."""

from smpl_jax.fitting.adam import Adam
from smpl_jax.fitting.fits import convert, fit_joints, fit_keypoints, fit_vertices
from smpl_jax.fitting.gaussian import GaussianPrior
from smpl_jax.fitting.levenberg_marquardt import LevenbergMarquardt
from smpl_jax.fitting.results import BodyParams, Fit
from smpl_jax.fitting.vposer import VPoser

__all__ = [
    "Adam",
    "BodyParams",
    "Fit",
    "GaussianPrior",
    "LevenbergMarquardt",
    "VPoser",
    "convert",
    "fit_joints",
    "fit_keypoints",
    "fit_vertices",
]
