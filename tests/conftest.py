from pathlib import Path

import pytest

import smpl_jax
from tests.bodies import write_stand_in_smpl

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps the tests away from the user's datasets and cached indexes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HMR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("HMR_DATA", raising=False)
        yield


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
