"""Sources of labelled scenes, and their augmentation."""
