"""Motion files: AMASS and .smpl, in and out. BVH files are read by `smpl_jax.motion.bvh`."""

from smpl_jax.motion.amass import read_amass, write_amass
from smpl_jax.motion.clip import Motion
from smpl_jax.motion.smpl_codec import read_smpl, write_smpl

__all__ = ["Motion", "read_amass", "read_smpl", "write_amass", "write_smpl"]
