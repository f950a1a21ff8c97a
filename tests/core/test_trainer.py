import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hmr_core.training.errors import DivergedError
from hmr_core.training.optimisers import OptimiserConfig, build_optimiser, schedule
from hmr_core.training.run_folder import open_run
from hmr_core.training.task import Group, TrainConfig
from hmr_core.training.trainer import train
from hmr_core.weights import Provenance, load_weights
from smpl_jax import InputError

CONFIG = TrainConfig(steps=12, batch_size=8, checkpoint_every=4, log_every=2)


class Rivals:
    """Two numbers pulled towards the data by opposite terms, a frozen one, a counter and some noise."""

    constants = 2.0

    def __init__(self, poisoned_step=None, model=1, optimiser=None):
        self.provenance = Provenance({"method": "rivals", "model": {"size": model}}, None, {})
        self.poisoned_step, self.optimiser = poisoned_step, optimiser or optax.adam(0.1)

    def example(self, seed, step, slot):
        return np.float32(np.nan if step == self.poisoned_step else np.random.default_rng([seed, step, slot]).normal(3))

    def init(self, key):
        return {"params": {name: jnp.zeros(()) for name in ("up", "down", "frozen")}, "state": {"steps": jnp.zeros(())}}

    def warm_start(self, variables):
        return variables | {"params": variables["params"] | {"frozen": np.float32(1)}}

    def groups(self, params):
        return {
            name: Group({key: key == name for key in params}, self.optimiser, {f"{name}ward": 0.5})
            for name in ("up", "down")
        }

    def loss(self, variables, constants, batch, key):
        total = sum(variables["params"].values())
        terms = {"upward": jnp.mean((total - constants * batch) ** 2), "downward": jnp.mean((total + batch) ** 2)}
        return terms | {"noise": jax.random.normal(key)}, {"state": {"steps": variables["state"]["steps"] + 1}}

    def pictures(self, variables):
        return {"blank": np.zeros((4, 4, 3), np.uint8)}


def logged(folder, name):
    return [json.loads(line)[name] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_each_group_follows_its_own_terms_and_the_rest_is_frozen(tmp_path):
    task = Rivals(optimiser=optax.sgd(0.1))
    train(task, TrainConfig(steps=1, batch_size=8), tmp_path)
    mean = np.mean([task.example(0, 1, slot) for slot in range(8)])
    params = load_weights(tmp_path, "rivals").variables["params"]
    assert params == pytest.approx({"up": -0.1 * (1 - 2 * mean), "down": -0.1 * (1 + mean), "frozen": 1}, rel=1e-5)
    assert logged(tmp_path, "loss") == pytest.approx([0.5 * logged(tmp_path, "upward")[0]])


def test_a_resumed_run_equals_one_left_alone(tmp_path):
    alone, resumed, asked = tmp_path / "alone", tmp_path / "resumed", iter(range(99))
    assert train(Rivals(), CONFIG, alone) == 12
    assert train(Rivals(), CONFIG, resumed, should_stop=lambda: next(asked) == 5) == 6
    with (resumed / "metrics.jsonl").open("a") as log:  # as a kill before the next checkpoint would leave it
        log.write('{"step": 8, "loss": 0}\n{"step": 1')
    assert train(Rivals(), CONFIG, resumed) == 12
    assert load_weights(resumed, "rivals").variables == load_weights(alone, "rivals").variables
    assert load_weights(resumed, "rivals").variables["state"]["steps"] == 12
    for name in ("step", "loss", "noise"):
        assert logged(resumed, name) == logged(alone, name)
    assert logged(alone, "step") == [2, 4, 6, 8, 10, 12]
    assert b"blank" in next((alone / "tensorboard").iterdir()).read_bytes()


def test_a_loss_that_is_not_finite_is_named_and_never_saved(tmp_path):
    with pytest.raises(DivergedError, match=r"step 8.*upward"):
        train(Rivals(poisoned_step=8), CONFIG, tmp_path)
    weights = load_weights(tmp_path, "rivals")
    assert weights.step == 4
    assert np.isfinite(jax.tree.leaves(weights.variables)).all()


def test_another_model_or_a_second_trainer_is_refused(tmp_path):
    train(Rivals(), CONFIG, tmp_path)
    config = (tmp_path / "config.json").read_text()
    with pytest.raises(InputError, match=r"model\.size from 1 to 2"):
        train(Rivals(model=2), CONFIG, tmp_path)
    assert (tmp_path / "config.json").read_text() == config
    with open_run(tmp_path, Rivals().provenance), pytest.raises(InputError, match="Another trainer"):
        train(Rivals(), CONFIG, tmp_path)


def test_a_bad_file_stops_the_run_but_keeps_its_steps(tmp_path):
    class Unreadable(Rivals):
        def example(self, seed, step, slot):
            if step == 7:
                raise InputError("7.jpg")
            return super().example(seed, step, slot)

    with pytest.raises(InputError, match=r"7\.jpg"):
        train(Unreadable(), CONFIG, tmp_path)
    assert load_weights(tmp_path, "rivals").step == 6


def test_a_finished_run_is_left_as_it_is(tmp_path):
    train(Rivals(), CONFIG, tmp_path)
    before, task = {path: path.read_bytes() for path in tmp_path.glob("*.*") if path.name != ".lock"}, Rivals()
    task.provenance = Provenance(task.provenance.config | {"rate": 5}, None, {"other data": []})
    assert train(task, CONFIG, tmp_path) == 12
    assert {path: path.read_bytes() for path in before} == before


def test_damaged_or_foreign_weights_are_refused(tmp_path):
    train(Rivals(), CONFIG, tmp_path)
    with pytest.raises(InputError, match="for rivals, not for bmp"):
        load_weights(tmp_path, "bmp")
    whole = (tmp_path / "weights.safetensors").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-3])
    with pytest.raises(InputError, match="cut short"):
        load_weights(tmp_path / "cut", "rivals")
    (tmp_path / "later").write_bytes(whole.replace(b'format_version\\": 1', b'format_version\\": 9'))
    with pytest.raises(InputError, match="format version 9"):
        load_weights(tmp_path / "later", "rivals")


def test_the_schedule_warms_up_holds_and_decays():
    rate = schedule(OptimiserConfig(learning_rate=3.0, warmup_steps=10, decay_share=0.5), steps=100)
    assert [float(rate(step)) for step in (0, 5, 10, 50, 75, 100)] == pytest.approx([1, 2, 3, 3, 1.5, 0])


def test_radam_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    config = OptimiserConfig(learning_rate=0.1, warmup_steps=0, weight_decay=0.1)
    optimiser, ours, theirs = build_optimiser(config, 20), jnp.array([1.0, -2.0]), torch.tensor([1.0, -2.0])
    state, peer = optimiser.init(ours), torch.optim.RAdam([theirs], 0.1, weight_decay=0.1, decoupled_weight_decay=True)
    for _ in range(20):
        updates, state = optimiser.update(ours**3, state, ours)
        ours, theirs.grad = ours + updates, theirs**3
        peer.step()
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
