"""Body Meshes as Points (Zhang et al., CVPR 2021): every person's mesh from one image, in one pass."""

from bmp_jax.loading import load
from bmp_jax.predictor import Bmp

__all__ = ["Bmp", "load"]
