from pathlib import Path

import pytest

import smpl_jax
from tests.bodies import write_stand_in_smpl

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference outputs, motion capture and photos that lies beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs ../shared/data, which is not part of the repository")
    return SHARED_DATA


@pytest.fixture(scope="session")
def open_body():
    return smpl_jax.load("open")


@pytest.fixture(scope="session")
def stand_in_file(tmp_path_factory):
    """A body file that is as awkward as SMPL's, with its regressors and mean parameters beside it."""
    return write_stand_in_smpl(tmp_path_factory.mktemp("smpl"))


@pytest.fixture(scope="session", params=["open", "stand-in"])
def either_body(request, open_body, stand_in_file):
    return open_body if request.param == "open" else smpl_jax.load(stand_in_file)
