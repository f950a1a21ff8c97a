"""Cameras, image transforms and keypoint similarity."""
