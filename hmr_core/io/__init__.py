"""Images and results on disk."""
