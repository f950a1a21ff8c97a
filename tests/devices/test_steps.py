"""Both methods' training steps: what crosses between devices, where they lower, and their precision."""

import re
from unittest import mock

import jax
import numpy as np
import pytest

from benchmarks.versus.tasks import paper_task
from hmr_core.geometry.visibility import vertex_visibility
from hmr_core.nn.convolution import Kernel, convolve
from hmr_core.training.planning import collectives, plan
from hmr_core.training.recorder import layout
from hmr_core.training.step import build_step, shardings
from tests.devices.tiny import OPEN, on_devices, random_variables, task_of, tiny_task

LEAN = {"train.precision": "bfloat16", "train.remat": True}
ALONE = {"model.network.shared_backbone": False, "loss.heatmap_entropy": 0, "loss.triangulation": 0}
PELVIS = {"model.network.volumetric": False, "model.network.visibility": False, "loss.points": 0}
EVERY_TERM = {"loss.weights.vertices": 1, "loss.weights.ordinal": 1, "loss.weights.adversarial": 1}
STAGES = {
    "bmp": ("bmp:demo", EVERY_TERM | {"train.batch_size": 16}),
    "bmp, lean, in two passes": ("bmp:demo", EVERY_TERM | LEAN | {"train.accumulate": 2, "train.batch_size": 8}),
    "lmt 2d": ("lmt:demo", PELVIS | {"loss.triangulation": 0, "loss.heatmaps": 1}),
    "lmt pelvis": ("lmt:demo", PELVIS | {"loss.heatmap_entropy": 0}),
    "lmt volume": ("lmt:demo", ALONE | {"sampling.pelvis": "algebraic", "model.network.mask_views": False}),
    "lmt demo, lean, in two passes": ("lmt:demo", LEAN | {"train.accumulate": 2, "train.batch_size": 8}),
}
# Without a single-view method, LMT's step makes its own first pass, which is the larger program.
_LMT = OPEN | {"fit.vposer": "", "single_view.required": False, "single_view.withheld": 0.3, "start_from": ()}
PAPER = {
    "bmp:paper_synthetic": OPEN | {"body.extra_regressor": "", "body.mean_params": ""},
    "lmt:paper_2d+synthetic": _LMT,
    "lmt:paper_pelvis+synthetic": _LMT,
    "lmt:paper_8gpu+synthetic": _LMT,
}


def batch_of(task, step=1):
    examples = (task.example(0, step, slot) for slot in range(task.config.train.batch_size))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def traced_step(task):
    """The trainer's own step, on abstract arguments."""
    train, (groups, state) = task.config.train, layout(task)
    replicated, sharded = shardings(train.batch_size, train.accumulate)
    assert sharded.num_devices == jax.device_count()

    def abstract(tree, sharding, *rows):
        shapes = jax.eval_shape(lambda tree: tree, tree)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*rows, *x.shape), x.dtype, sharding=sharding), shapes)

    batch = abstract(task.example(0, 1, 0), sharded, train.batch_size)
    step = build_step(task, groups, replicated, train.accumulate)
    return step.trace(*abstract((state, task.constants), replicated), batch, np.int32(1))


def check_loops():
    def loops(volumes, meshes, weights):
        seen = vertex_visibility(meshes, np.array([[0, 1, 2]]), np.array([3]))
        return convolve(volumes, Kernel(weights)).reshape(len(volumes), -1)[:, :1], seen

    rng = np.random.default_rng(0)
    shapes = (4, 2, 2, 2, 2), (4, 2, 4, 3), (3, 3, 3, 2, 2)
    volumes, meshes, weights = (rng.normal(5, 1, shape).astype(np.float32) for shape in shapes)
    arguments = (*jax.device_put((volumes, meshes), shardings(4)[1]), weights)
    compiled = jax.jit(loops).lower(*arguments).compile()
    assert not collectives(compiled.as_text())
    corners = np.einsum("bxyzi,xyzi->b", volumes, weights[1:, 1:, 1:, :, 0])
    np.testing.assert_allclose(compiled(*arguments)[0][:, 0], corners, rtol=1e-5)


def test_loops_over_the_batch_stay_on_their_own_device():
    on_devices(4, check_loops)


def check_only_sums(stage):
    found = collectives(traced_step(tiny_task(*STAGES[stage])).lower().compile().as_text())
    assert set(found) == {"all-reduce"}, found


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_the_compiled_step_sends_only_sums_between_devices(stage):
    on_devices(4, check_only_sums, stage)


def check_lowering(name):
    for settings, kind in (({}, "f32"), (LEAN, "bf16")):
        task = task_of(name, PAPER[name] | settings)
        with mock.patch("jax.default_backend", lambda: "gpu"):  # the body layer chooses its forms while it is traced
            traced = traced_step(task)
        for platform in ("cuda", "tpu"):
            program = traced.lower(lowering_platforms=(platform,)).as_text()
            kinds = re.findall(r"stablehlo\.convolution.*x(\w+)>", program)
            assert "num_partitions = 8" in program and "lapack" not in program
            assert kinds.count(kind) > 0.8 * len(kinds) > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER)
def test_the_papers_steps_lower_for_eight_gpus_or_tpus(name):
    on_devices(8, check_lowering, name)


@pytest.mark.parametrize(
    ("name", "settings", "varying"),
    [
        ("bmp:demo", {"data.synthetic.level": "full"}, "filled"),
        ("lmt:demo+softmax", {"data.synthetic.views": 3, "sampling.drop_view": 0.5}, "present"),
    ],
)
def test_one_program_serves_any_number_of_people_or_views_and_only_activations_are_narrowed(name, settings, varying):
    task = tiny_task(name, settings | LEAN | {"train.batch_size": 1})
    batches = [batch_of(task, step) for step in range(4)]
    assert len({getattr(batch, varying).sum() for batch in batches}) > 1
    groups, state = layout(task)
    step = build_step(task, groups, shardings(1)[0])
    with mock.patch.object(task, "loss", wraps=task.loss) as loss:
        traces = [step.trace(state, task.constants, batch, np.int32(number)) for number, batch in enumerate(batches)]
    assert loss.call_count == 1
    assert "bf16" in str(traces[0].jaxpr)
    assert not any(leaf.dtype == "bfloat16" for leaf in jax.tree.leaves(traces[0].out_info))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "settings"), [("bmp:demo", EVERY_TERM), ("lmt:demo+softmax", {})])
def test_remat_keeps_the_gradients_and_bfloat16_stays_near_them(name, settings):
    def results(changes):
        task = tiny_task(name, settings | changes)
        variables = random_variables(task)

        def loss(params, constants, batch):
            terms, state = task.loss(variables | {"params": params}, constants, batch, jax.random.key(0))
            weights = next(iter(task.groups(params).values())).weights
            return sum(weights.get(term, 0) * value for term, value in terms.items()), state

        run = jax.jit(jax.value_and_grad(loss, has_aux=True))
        (value, state), gradients = run(variables["params"], task.constants, batch_of(task))
        return [np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)]) for x in (value, state, gradients)]

    expected = results({})
    for changes, tolerances in (({"train.remat": True}, (1e-5, 1e-5, 1e-4)), (LEAN, (0.01, 0.01, 0.15))):
        for found, wanted, tolerance in zip(results(changes), expected, tolerances, strict=True):
            assert np.linalg.norm(found - wanted) < tolerance * np.linalg.norm(wanted)


@pytest.mark.slow
def test_remat_saves_a_third_of_the_paper_steps_memory():
    def working(remat):
        task = paper_task("bmp", "paper", {"train.batch_size": 4, "train.remat": remat})
        return plan(task, task.config.train).working

    assert working(True) < 2 / 3 * working(False)
