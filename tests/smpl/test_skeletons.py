import numpy as np
import pytest

from smpl_jax import InputError, skeletons
from smpl_jax.skeletons import COCO, H36M, SMPL, SUPERSET

EVERY = [value for value in vars(skeletons).values() if isinstance(value, skeletons.Skeleton)]


def test_slots_are_the_published_tables():
    assert COCO.slots_in(SUPERSET).tolist() == [19, 20, 21, 22, 23, 9, 8, 10, 7, 11, 6, 3, 2, 4, 1, 5, 0]
    assert H36M.slots_in(SUPERSET).tolist() == [14, 3, 4, 5, 2, 1, 0, 16, 12, 17, 18, 9, 10, 11, 8, 7, 6]
    assert COCO.slots_in(SMPL)[:6].tolist() == [-1, -1, -1, -1, -1, 16]


def test_mirrors_are_the_published_tables():
    assert SMPL.mirror[:18].tolist() == [0, 2, 1, 3, 5, 4, 6, 8, 7, 9, 11, 10, 12, 14, 13, 15, 17, 16]
    assert SUPERSET.mirror.tolist() == [5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 7, 6, *range(12, 20), 21, 20, 23, 22]


@pytest.mark.parametrize("skeleton", EVERY, ids=lambda skeleton: skeleton.name)
def test_names_are_distinct_and_mirroring_twice_changes_nothing(skeleton):
    assert len(set(skeleton.joints)) == len(skeleton)
    np.testing.assert_array_equal(skeleton.mirror[skeleton.mirror], np.arange(len(skeleton)))


def test_an_unknown_joint_is_refused_by_name():
    with pytest.raises(InputError, match="coco skeleton has no joint 'tail'"):
        COCO.index("tail")
