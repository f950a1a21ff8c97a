import dataclasses
import functools

import h5py
import jax
import numpy as np
import pytest
from flax import traverse_util

from bmp_jax.config import BmpConfig
from bmp_jax.network import Network
from bmp_jax.task import BmpTask
from hmr_cli.config_files import read_config
from hmr_core.bodies import BodyConfig, mean_parameters
from hmr_core.settings import from_dict
from hmr_core.training.step import build_step, new_state, shardings
from smpl_jax import InputError


def variant(name, **overrides):
    return from_dict(BmpConfig, read_config(f"bmp:{name}", [f"--config.{k}={v}" for k, v in overrides.items()]))


def test_the_paper_variant_has_the_papers_size_and_recipe(stand_in_file):
    config, mixture = variant("paper_synthetic"), variant("paper").data
    files = {"start_from": "runs/paper_crops", "pseudo_depth": "runs/paper_depths.npz", "real_bodies": "data/mosh"}
    assert dataclasses.replace(
        variant("paper_synthetic", **files, **{"occlusion.objects": "data/voc"}), data=mixture
    ) == variant("paper")
    assert not mixture.synthetic.weight and config.imagenet == "timm/resnet50.tv_in1k"
    shares = {name: source.weight for name, source in mixture.datasets().items()}
    assert shares == {"h36m": 0.6, "3dhp": 0.1} | dict.fromkeys(("muco", "coco", "posetrack", "mpii", "lspet"), 0.3)
    assert (config.optimiser.name, config.optimiser.learning_rate, config.model.canvas) == ("radam", 1e-4, (832, 512))
    names = ("SMPL_NEUTRAL.pkl", "J_regressor_extra.npy", "J_regressor_h36m.npy", "smpl_mean_params.npz")
    body = BodyConfig(*(str(stand_in_file.with_name(name)) for name in names), licensed=True)
    task = BmpTask(dataclasses.replace(config, body=body))

    key = jax.random.key(0)
    variables = jax.eval_shape(task.init, key)
    sizes = np.array([array.size for array in jax.tree.leaves(variables["params"])])
    assert sizes.sum() == 35_164_639 + 257 + 1_807_509  # the released network, depth and the discriminator
    network, discriminator = (jax.tree.leaves(group.members) for group in task.groups(variables["params"]).values())
    assert (sizes[discriminator].sum(), sizes[~np.logical_xor(network, discriminator)].sum()) == (1_807_509, 225_344)
    batch = jax.tree.map(lambda field: field[None], task.example(0, 1, 0))
    terms, _ = jax.eval_shape(task.loss, variables, task.constants, batch, key)
    assert set(terms) == {*dataclasses.asdict(config.loss.weights), "discriminator"} - {"heatmaps"}


def test_the_papers_and_the_released_loss_weights():
    shared = {"pose": 1, "vertices": 1, "keypoints_3d": 4, "keypoints_2d": 4, "shape": 0.01, "confidence": 1}
    expected = {
        "paper": ("squared", {"person": 1, "depth": 1, "ordinal": 0.1, "adversarial": 0.01}),
        "paper+crops": ("squared", {"person": 1, "depth": 1, "ordinal": 0, "adversarial": 0}),
        "released": ("absolute", {"person": 2, "depth": 0, "ordinal": 0, "adversarial": 1 / 60}),
        "released+crops": ("absolute", {"person": 1, "depth": 0, "ordinal": 0, "adversarial": 0}),
    }
    for name, (distance, own) in expected.items():
        loss = variant(name).loss
        assert (loss.distance, dataclasses.asdict(loss.weights)) == (distance, shared | own | {"heatmaps": 2})


def test_occluders_and_motion_capture_may_be_named_with_the_datasets(tmp_path, monkeypatch):
    (tmp_path / "locations.toml").write_text('[datasets]\nvoc = "objects"\nmosh = "poses"\n')
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"(?s)These files are missing.*objects'.*poses'.*h36m"):
        BmpTask(variant("paper"))


def test_the_first_stage_is_the_released_codes():
    config = variant("paper+crops")
    shares = {name: source.weight for name, source in config.data.datasets().items()}
    assert shares == {"h36m": 0.6, "3dhp": 0.1} | dict.fromkeys(("coco", "mpii", "lspet", "lsp", "muco"), 0.3)
    assert variant("released+crops").data.datasets().keys() == shares.keys() - {"muco"}
    assert (config.model.canvas, config.crop, config.start_from, config.pseudo_depth) == ((256, 256), 1.2, "", "")
    assert (config.optimiser.learning_rate, config.train.batch_size) == (2e-4, 512)


def test_each_row_changes_only_what_it_names_and_has_its_own_first_stage():
    def changes(name):
        old, new = (traverse_util.flatten_dict(read_config(f"bmp:{each}", []), sep=".") for each in ("full", name))
        return {key: value for key, value in new.items() if value != old[key]}

    def stages(name):
        return {"start_from": f"runs/{name}_crops", "pseudo_depth": f"runs/{name}_depths.npz"}

    assert changes("paper") == {"model.camera": "absolute"} | stages("paper")
    assert changes("lite") == {"model.canvas": (512, 512)}
    assert changes("no_ordinal") == {"loss.weights.ordinal": 0, "pseudo_depth": ""}
    assert changes("no_3dhp") == {"data.3dhp.weight": 0, "data.muco.weight": 0} | stages("full_no_3dhp")
    assert changes("no_occlusion") == {"occlusion.placement": "none"} | stages("full_no_occlusion")
    assert changes("random_occlusion") == {"occlusion.placement": "random"} | stages("full_random_occlusion")
    assert not {"3dhp", "muco"} & variant("crops+no_3dhp").data.datasets().keys()


@pytest.mark.parametrize(("joined_by", "channels"), [("sum", 96), ("concatenate", 288), ("convolve", 96)])
def test_a_single_map_is_fed_by_every_level(joined_by, channels):
    network = Network(variant(f"crowd+single_{joined_by}").model.network)
    (person, _), variables = jax.eval_shape(network.init_with_output, jax.random.key(0), np.zeros((1, 64, 96, 3)))
    assert [level.shape for level in person] == [(1, 12, 12, 1)]
    assert variables["params"]["head"]["person0"]["kernel"].shape[2] == channels
    assert {"output3", "output4", "output5"} <= variables["params"]["pyramid"].keys()


def test_the_training_step_lowers_for_gpus_and_tpus():
    task, key = BmpTask(variant("demo", **{"loss.weights.vertices": 1})), jax.random.key(0)
    variables = jax.eval_shape(task.init, key)
    groups = task.groups(variables["params"])
    state = jax.eval_shape(functools.partial(new_state, groups=groups), variables)
    batch = jax.tree.map(lambda field: field[None], task.example(0, 1, 0))
    traced = build_step(task, groups, shardings(1)[0]).trace(state, task.constants, batch, np.int32(1))
    for platform in ("cuda", "tpu"):
        assert "stablehlo.convolution" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_the_paper_variant_lists_all_that_is_missing_and_never_takes_the_open_body(open_body, stand_in_file, tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)SMPL_NEUTRAL.*_extra.*_h36m.*mean_params.*voc.*mosh.*depths.*3dhp.*coco.*paper_crops"
    ):
        BmpTask(variant("paper", **{"body.model": tmp_path / "SMPL_NEUTRAL.pkl", "body.mean_params": ""}))
    open_body.save(tmp_path / "renamed.npz")
    others = (str(stand_in_file.with_name(name)) for name in ("J_regressor_extra.npy", "J_regressor_h36m.npy"))
    body = BodyConfig(str(tmp_path / "renamed.npz"), *others, str(stand_in_file), licensed=True)
    with pytest.raises(InputError, match="open body"):
        BmpTask(BmpConfig(body=body))


def test_both_layouts_of_mean_parameters_give_the_same_means(tmp_path):
    pose, shape = np.zeros((24, 3)), np.arange(10.0)
    pose[4] = (np.pi / 2, 0, 0)
    sixd = np.tile([1.0, 0, 0, 1, 0, 0], (24, 1))
    sixd[4] = (1, 0, 0, 0, 0, 1)
    with h5py.File(tmp_path / "hmr.h5", "w") as file:
        file.update(pose=pose.ravel(), shape=shape)
    np.savez(tmp_path / "spin.npz", pose=sixd.ravel(), shape=shape)
    for name in ("hmr.h5", "spin.npz"):
        read_pose, read_shape = mean_parameters(BodyConfig(mean_params=str(tmp_path / name)))
        np.testing.assert_allclose(read_pose, sixd, atol=1e-6)
        np.testing.assert_array_equal(read_shape, shape)


def test_the_backbone_can_have_its_own_rate():
    task = BmpTask(variant("small"))
    params = jax.eval_shape(task.init, jax.random.key(0))["params"]
    network, backbone = (group.members for group in task.groups(params).values())
    assert not any(jax.tree.leaves([network["backbone"], backbone["head"], backbone["backbone"]["layer2_1"]]))
    assert all(jax.tree.leaves([network["head"], network["pyramid"], backbone["backbone"]["layer3_0"]]))


def test_a_list_may_be_typed_with_or_without_brackets():
    lists = {"data.panoptic.cameras": "00_00", "data.h36m.cameras": "54138969", "data.3dhp.cameras": "0,2"}
    config = variant("demo", **lists, **{"model.scales": "40", "model.canvas": "(64, 96)", "augment.zoom": "0.5, 2"})
    assert (config.data.panoptic.cameras, config.data.h36m.cameras) == (("00_00",), ("54138969",))
    assert getattr(config.data, "3dhp").cameras == (0, 2)
    assert (config.model.scales, config.model.canvas, config.augment.zoom) == ((40,), (64, 96), (0.5, 2))


def test_a_config_file_with_an_unknown_key_is_refused():
    with pytest.raises(InputError, match=r"model\.network\.gridz: there is no such key"):
        from_dict(BmpConfig, {"model": {"network": {"gridz": [8]}}})
