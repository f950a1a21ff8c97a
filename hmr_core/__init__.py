"""What the methods share: geometry, scenes, data, training, evaluation and files."""

from hmr_core.geometry.camera import Camera
from hmr_core.geometry.lens import Lens
from hmr_core.io.calibration import load_calibration
from hmr_core.io.images import read_image
from hmr_core.io.results import load_results
from hmr_core.render.overlay import draw_people, draw_views
from hmr_core.scene import People, Predictor, Scene, View

__all__ = [
    "Camera",
    "Lens",
    "People",
    "Predictor",
    "Scene",
    "View",
    "draw_people",
    "draw_views",
    "load_calibration",
    "load_results",
    "read_image",
]
