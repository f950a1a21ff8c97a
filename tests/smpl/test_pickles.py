import argparse
import os
import pickle
import zipfile

import numpy as np
import pytest
import scipy.sparse

from smpl_jax import InputError, MissingFileError
from smpl_jax.pickles import read_pickle, reading_arrays
from smpl_jax.torch_files import read_torch

BOTH_FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "stream"])


class MakesFolder:
    """Unpickling this the ordinary way would create a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_reads_as_pickle_reads_it(tmp_path, protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    data = {
        "arrays": [matrix, matrix.T, matrix.astype(">i2"), np.zeros((0, 3)), np.array(["left", "right"])],
        "others": (np.float32(1.5), {1, 2}, "é", b"\xff", None, np.array([{"a": 1}, None])),
    }
    sparse = [kind(matrix) for kind in (scipy.sparse.csc_matrix, scipy.sparse.csr_array, scipy.sparse.coo_matrix)]
    (tmp_path / "data.pkl").write_bytes(pickle.dumps([data, sparse], protocol))
    np.testing.assert_equal(read_pickle(tmp_path / "data.pkl"), [data, [matrix] * 3])


def test_no_reader_runs_a_files_code(tmp_path, torch):
    payload = MakesFolder(tmp_path / "made")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"v_template": payload}))
    np.savez(tmp_path / "a.npz", v_template=np.array(payload))
    torch.save(payload, tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"a\.pkl.*mkdir"):
        read_pickle(tmp_path / "a.pkl")
    with pytest.raises(InputError, match=r"a\.npz.*mkdir"), reading_arrays(tmp_path / "a.npz", "a body") as arrays:
        arrays["v_template"]
    with pytest.raises(InputError, match=r"a\.pth.*mkdir"):
        read_torch(tmp_path / "a.pth")
    assert not payload.path.exists()


@BOTH_FORMATS
def test_a_training_checkpoint_reads_as_torch_wrote_it(tmp_path, torch, zipped):
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3))
    network(torch.ones(2, 2, 5, 5).cumsum(3)).square().sum().backward()
    grid = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {
        **network.state_dict(),
        "view": grid.permute(2, 0, 1)[1:, :, ::2],
        "expanded": grid[0, 0].expand(2, 4),
        "bfloat16": grid.bfloat16(),
        "mask": grid > 5,
        "empty": torch.zeros(0, 3),
        "parameter": network[0].weight,
    }
    meta = {"epoch": 3, "config": "lr = 1e-4", "CLASSES": ("person",)}
    optimizer = {"state": {140: {"step": 7, "exp_avg": network[0].bias.grad}}, "param_groups": [{"params": [140]}]}
    saved = {"meta": meta, "state_dict": tensors, "optimizer": optimizer, "args": argparse.Namespace(grid=grid + 1)}
    torch.save(saved, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)

    read = read_torch(tmp_path / "a.pth")
    assert read["meta"] == meta
    assert list(read["state_dict"]) == list(tensors)
    np.testing.assert_array_equal(read["optimizer"]["state"][140]["exp_avg"], network[0].bias.grad)
    for name, tensor in tensors.items():
        expected = (tensor.float() if name == "bfloat16" else tensor).detach().numpy()
        np.testing.assert_array_equal(read["state_dict"][name], expected, err_msg=name, strict=True)


@BOTH_FORMATS
def test_a_checkpoint_cut_anywhere_is_refused(tmp_path, torch, zipped):
    torch.save({"weight": torch.ones(50)}, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    whole = (tmp_path / "a.pth").read_bytes()
    for length in (*range(0, len(whole), 13), len(whole) - 1):
        (tmp_path / "cut.pth").write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut\.pth"):
            read_torch(tmp_path / "cut.pth")


def test_a_tensor_larger_than_its_storage_is_refused(tmp_path, torch):
    torch.save(torch.ones(77).reshape(7, 11), tmp_path / "a.pth")
    with zipfile.ZipFile(tmp_path / "a.pth") as source, zipfile.ZipFile(tmp_path / "b.pth", "w") as changed:
        for name in source.namelist():
            changed.writestr(name, source.read(name).replace(b"K\x07K\x0b", b"K\x08K\x0b"))
    with pytest.raises(InputError, match="outside its storage"):
        read_torch(tmp_path / "b.pth")


def test_other_files_are_not_taken_for_checkpoints(tmp_path):
    (tmp_path / "a.pth").write_bytes(pickle.dumps({}))
    with pytest.raises(InputError, match="plain pickle"):
        read_torch(tmp_path / "a.pth")
    with pytest.raises(MissingFileError, match=r"b\.pth"):
        read_torch(tmp_path / "b.pth")
