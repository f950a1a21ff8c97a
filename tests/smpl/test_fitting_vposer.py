import numpy as np
import pytest

from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.fitting import VPoser

VERSIONS = {
    "snapshot.pt": (("bodyprior_dec_fc1", "bodyprior_dec_fc2", "bodyprior_dec_out"), 0.2),
    "epoch.ckpt": (("vp_model.decoder_net.0", "vp_model.decoder_net.3", "vp_model.decoder_net.5"), 0.01),
}
LATENTS = np.random.default_rng(0).normal(size=(5, 32)).astype(np.float32)


@pytest.mark.parametrize("name", VERSIONS)
def test_checkpoints_decode_as_in_pytorch(tmp_path, name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    keys, slope = VERSIONS[name]
    layers = [torch.nn.Linear(32, 512), torch.nn.Linear(512, 512), torch.nn.Linear(512, 126)]
    state = {
        f"{key}.{part}": value
        for key, layer in zip(keys, layers, strict=True)
        for part, value in layer.state_dict().items()
    }
    torch.save({"state_dict": state, "epoch": 8} if name.endswith("ckpt") else state, tmp_path / name)

    activation = torch.nn.LeakyReLU(slope)
    network = torch.nn.Sequential(layers[0], activation, layers[1], activation, layers[2])
    q, r = np.linalg.qr(network(torch.tensor(LATENTS)).detach().numpy().reshape(5, 21, 3, 2))
    decoded = VPoser.load(tmp_path / name).decode(LATENTS)
    np.testing.assert_allclose(
        decoded[..., :2], q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :], atol=1e-4
    )
    np.testing.assert_allclose(np.linalg.det(decoded), 1, atol=1e-4)

    torch.save({"weight": layers[0].weight.data}, tmp_path / name)
    with pytest.raises(InputError, match="no VPoser decoder"):
        VPoser.load(tmp_path / name)


def test_saving_keeps_the_decoder(tmp_path):
    VPoser.shipped().save(tmp_path / "prior.npz")
    np.testing.assert_array_equal(VPoser.load(tmp_path / "prior.npz").decode(LATENTS), VPoser.shipped().decode(LATENTS))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", values=np.zeros(3))
    with pytest.raises(InputError, match=r"other\.npz"):
        VPoser.load(tmp_path / "other.npz")
    with pytest.raises(MissingFileError, match="absent"):
        VPoser.load(tmp_path / "absent.ckpt")
