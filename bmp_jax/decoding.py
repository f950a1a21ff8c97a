"""From one image's maps to its people, at fixed shapes."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bmp_jax.config import DecodeConfig, ModelConfig
from bmp_jax.meshes import CONFIDENCE, DEPTH, Placed, place
from hmr_core.geometry.camera import project
from hmr_core.geometry.similarity import SUPERSET_SIGMAS, oks
from smpl_jax import PointModel


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Detections:
    """The first `count` rows are people, best score first.

    Attributes:
        overflow: Whether `max_candidates` or `max_people` left anyone out.
        depth: The depth channel, if the network has one.
        peak: Whether each row's cell is a peak, if others were asked for. Those come after all the peaks.
    """

    count: Int[Array, ""]
    overflow: Bool[Array, ""]
    score: Float[Array, " max_people"]
    placed: Placed
    depth: Float[Array, " max_people"] | None
    peak: Bool[Array, " max_people"] | None = None


def decode(
    model: ModelConfig,
    config: DecodeConfig,
    skeleton: PointModel,
    person_maps: list[Float[Array, "grid grid 1"]],
    mesh_maps: list[Float[Array, "grid grid channels"]],
    intrinsics: Float[Array, "3 3"],
    beside_peaks: bool = False,
) -> Detections:
    """Finds the peaks, poses a body at each, and removes duplicates by their keypoints.

    Args:
        model: What the maps mean.
        config: Thresholds and capacities.
        skeleton: `body.keypoint_model("superset")`.
        person_maps: Logits, a map for each level.
        mesh_maps: Likewise.
        intrinsics: In canvas pixels.
        beside_peaks: Whether other cells fill what room is left.
    """
    probability = jax.nn.sigmoid(jnp.concatenate([level.ravel() for level in person_maps]))
    peak = jnp.concatenate([peaks(level[..., 0]).ravel() for level in person_maps])
    vectors = jnp.concatenate([level.reshape(-1, level.shape[-1]) for level in mesh_maps])
    confidence = jax.nn.sigmoid(vectors[:, CONFIDENCE])
    score = probability * confidence
    passed = (probability > config.min_probability) & (confidence > config.min_confidence) & (score > config.min_score)
    passed &= peak | beside_peaks

    rank = jnp.where(passed, jnp.where(peak, score, score - 1), -1)
    cells = jax.lax.top_k(rank, min(config.max_candidates, len(score)))[1]
    score, vectors = jnp.where(passed, score, -1)[cells], vectors[cells]
    placed = place(model, skeleton, vectors, cells, intrinsics)
    pixels = project(skeleton.pose(placed.rotations, placed.betas, placed.transl).vertices, intrinsics)
    bounded = pixels.clip(0, jnp.array(model.canvas) - 1)
    areas = (bounded.max(1) - bounded.min(1) + 1).prod(-1)
    kept, count, left_over = suppress(pixels, areas, score >= 0, config.max_similarity, config.max_people)
    return Detections(
        count=count,
        overflow=(left_over & peak[cells[kept[-1]]]) | ((passed & peak).sum() > len(cells)),
        score=score[kept],
        placed=jax.tree.map(lambda field: field[kept], placed),
        depth=vectors[kept, DEPTH] if model.network.predicts_depth else None,
        peak=peak[cells[kept]] if beside_peaks else None,
    )


def peaks(logits: Float[Array, "grid grid"]) -> Bool[Array, "grid grid"]:
    """Marks the cells that none of their eight neighbours exceeds."""
    return logits >= jax.lax.reduce_window(logits, -jnp.inf, jax.lax.max, (3, 3), (1, 1), "SAME")


def suppress(
    pixels: Float[Array, "candidates 24 2"],
    areas: Float[Array, " candidates"],
    alive: Bool[Array, " candidates"],
    max_similarity: float,
    capacity: int,
) -> tuple[Int[Array, " capacity"], Int[Array, ""], Bool[Array, ""]]:
    """Greedy OKS suppression of candidates sorted by score.

    Returns:
        The kept candidates' indices, their number, and whether more would have been kept with room for them.
    """
    every_joint = jnp.ones(pixels.shape[1], bool)

    def keep_best(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        kept, count, alive = state
        best = alive.argmax().astype(kept.dtype)
        # By the kept person's area alone, someone who fills the image would swallow small people behind them.
        area = jnp.minimum(areas, areas[best])
        duplicate = oks(pixels - pixels[best], every_joint, area, SUPERSET_SIGMAS) > max_similarity
        return kept.at[count].set(best), count + 1, (alive & ~duplicate).at[best].set(False)

    start = jnp.zeros(capacity, jnp.int32), jnp.zeros((), jnp.int32), alive
    kept, count, alive = jax.lax.while_loop(lambda state: state[2].any() & (state[1] < capacity), keep_best, start)
    return kept, count, alive.any()
