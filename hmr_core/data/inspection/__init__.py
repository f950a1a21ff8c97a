"""Checks of a dataset's labels against each other and against anatomy, and a sheet to check them by eye."""

from hmr_core.data.inspection.findings import Inspection, inspect
from hmr_core.data.inspection.sample import Sample, sample_of
from hmr_core.data.inspection.sheet import contact_sheet

__all__ = ["Inspection", "Sample", "contact_sheet", "inspect", "sample_of"]
