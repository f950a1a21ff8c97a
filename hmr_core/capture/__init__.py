"""People over views and time: matching across cameras, rig checks, tracking, and keypoints to bodies."""
