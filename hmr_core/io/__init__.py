"""Images, videos, calibrations, keypoints and results on disk."""
