"""Which of a mesh's vertices a camera sees, by casting a ray from each of them towards it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hmr_core.nn.shards import per_shard

_CLEARANCE = 1e-3  # metres from the vertex at which its ray starts
_RAYS_AT_ONCE = 128


def vertex_visibility(
    vertices: Float[Array, "*batch vertices 3"], faces: Int[Array, "faces 3"], indices: Int[Array, " points"]
) -> Bool[Array, "*batch points"]:
    """Tells which of the chosen vertices no triangle hides from the origin, where the camera stands.

    The camera may look in any direction, but the whole mesh must lie on one side of it.
    """
    seen = per_shard(_visible_in_each, vertices.reshape(-1, *vertices.shape[-2:]), faces, indices)
    return seen.reshape(*vertices.shape[:-2], -1)


def _visible_in_each(meshes: Array, faces: Array, indices: Array) -> Array:
    return jax.lax.platform_dependent(
        meshes,
        # One ray at a time keeps a mesh's triangles in the cache, which makes the CPU three times as fast.
        cpu=lambda meshes: jax.lax.map(lambda mesh: _visible(mesh, faces, indices, None), meshes),
        default=jax.vmap(lambda mesh: _visible(mesh, faces, indices, _RAYS_AT_ONCE)),
    )


def _visible(vertices: Array, faces: Array, indices: Array, rays_at_once: int | None) -> Array:
    # Seen by a pinhole aimed at the mesh, a ray is a point, and coordinates stay small enough for float32.
    forward = _unit(vertices.mean(0))
    right = _unit(jnp.cross(forward, jnp.eye(3, dtype=forward.dtype)[jnp.argmin(jnp.abs(forward))]))
    x, y, z = ((vertices * axis).sum(-1) for axis in (right, jnp.cross(forward, right), forward))
    screen = jnp.stack([x / z, y / z, 1 / z])
    corner = screen[:, faces[:, 0]]
    (bx, by, bz), (cx, cy, cz) = (screen[:, faces[:, other]] - corner for other in (1, 2))
    # Without the barrier XLA prepares every triangle anew for each ray.
    (ax, ay, az), inverse, rise = jax.lax.optimization_barrier(
        (list(corner), [entry / (bx * cy - by * cx) for entry in (cy, -cx, -by, bx)], [bz, cz])
    )
    nearness = screen[2, indices] / (1 - _CLEARANCE / jnp.linalg.norm(vertices[indices], axis=-1))

    def is_clear(ray: tuple[Array, Array, Array]) -> Array:
        u, v, start = ray
        b = (u - ax) * inverse[0] + (v - ay) * inverse[1]
        c = (u - ax) * inverse[2] + (v - ay) * inverse[3]
        return ~jnp.any((b >= 0) & (c >= 0) & (b + c <= 1) & (az + b * rise[0] + c * rise[1] > start))

    return jax.lax.map(is_clear, (screen[0, indices], screen[1, indices], nearness), batch_size=rays_at_once)


def _unit(vector: Array) -> Array:
    return vector / jnp.linalg.norm(vector)
