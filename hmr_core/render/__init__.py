"""A z-buffer rasteriser and overlays, with no OpenGL."""
