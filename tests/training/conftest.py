import jax
import pytest

from hmr_core.training.trainer import train
from tests.training.toy import TRAIN, Toy


@pytest.fixture(scope="package", autouse=True)
def compile_cache(tmp_path_factory):
    """The tests' processes share their compiled programs, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        folder = jax.config.jax_compilation_cache_dir or str(tmp_path_factory.mktemp("compiled"))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        yield


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """A finished run of the toy, which nothing disturbed."""
    folder = tmp_path_factory.mktemp("alone")
    train(Toy(), TRAIN, folder)
    return folder
