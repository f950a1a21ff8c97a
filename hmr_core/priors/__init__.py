"""Pose priors: the motion capture that they learn from, and the Task that trains one."""
