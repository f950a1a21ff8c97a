"""Learnable Human Mesh Triangulation (Chun et al., WACV 2023): one mesh from calibrated views."""

from lmt_jax.loading import load
from lmt_jax.predictor import Lmt

__all__ = ["Lmt", "load"]
