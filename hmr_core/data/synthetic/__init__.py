"""Labelled scenes that need no download."""

from hmr_core.data.synthetic.generator import SyntheticScenes
from hmr_core.data.synthetic.levels import LEVELS, VERSION

__all__ = ["LEVELS", "VERSION", "SyntheticScenes"]
