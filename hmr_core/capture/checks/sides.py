"""Left and right exchanged in every view, on which the views agree perfectly, so that only anatomy shows it."""

from collections.abc import Mapping

import numpy as np

from hmr_core.capture import anatomy
from hmr_core.capture.checks.evidence import Footage, spread
from hmr_core.capture.checks.findings import Finding, listed
from hmr_core.capture.matching import find_people

_INSTANTS, _FEWEST_PEOPLE = 8, 3
_MORE_CONTORTED = 0.4  # a face at the back of the head counts about 1


def check_sides(views: Mapping[str, Footage]) -> list[Finding]:
    """Warns if the people make more sense with their sides exchanged. The rig must be sound otherwise."""
    cameras, found = [view.camera for view in views.values()], []
    for row in spread(np.flatnonzero(np.sum([view.shown for view in views.values()], 0) > 1), _INSTANTS):
        seen = [np.insert(view.pixels[row], 2, np.isfinite(view.pixels[row, ..., 0]), -1) for view in views.values()]
        found += find_people(cameras, [np.nan_to_num(people) for people in seen])
    if len(found) < _FEWEST_PEOPLE:
        return []
    people = np.array([person.keypoints3d for person in found])
    if np.median(anatomy.contortion(people) - anatomy.contortion(people[:, anatomy.MIRROR])) < _MORE_CONTORTED:
        return []
    message = (
        f"Left and right look exchanged in the keypoints of {listed(list(views))}: the people face backwards, and "
        "so will their meshes. Check the keypoints' order: COCO's has the person's left first, and BODY_25 the right."
    )
    return [Finding(tuple(views), "sides", message, is_error=False)]
