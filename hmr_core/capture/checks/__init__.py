"""Finds the mistakes that people make with a calibrated rig, and names the camera and the fix."""

from hmr_core.capture.checks.findings import Diagnosis, Finding
from hmr_core.capture.checks.rig import check_rig

__all__ = ["Diagnosis", "Finding", "check_rig"]
