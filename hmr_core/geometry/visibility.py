"""Which of a mesh's vertices a camera sees, by casting a ray from each of them towards it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_CLEARANCE = 1e-3  # metres from the vertex at which its ray starts
_RAYS_AT_ONCE = 128


def vertex_visibility(
    vertices: Float[Array, "*batch vertices 3"], faces: Int[Array, "faces 3"], indices: Int[Array, " points"]
) -> Bool[Array, "*batch points"]:
    """Tells which of the chosen vertices no triangle hides from the origin, where the camera stands.

    The camera may look in any direction, but the whole mesh must lie on one side of it.
    """
    return jnp.vectorize(lambda mesh: _visible(mesh, faces, indices), signature="(v,3)->(n)")(vertices)


def _visible(vertices: Array, faces: Array, indices: Array) -> Array:
    # Seen by a pinhole aimed at the mesh, a ray is a point, and coordinates stay small enough for float32.
    forward = _unit(vertices.mean(0))
    right = _unit(jnp.cross(forward, jnp.eye(3, dtype=forward.dtype)[jnp.argmin(jnp.abs(forward))]))
    x, y, z = ((vertices * axis).sum(-1) for axis in (right, jnp.cross(forward, right), forward))
    screen = jnp.stack([x / z, y / z, 1 / z])
    # Without the barrier XLA repeats these gathers for every ray.
    (ax, ay, az), (bx, by, bz), (cx, cy, cz) = jax.lax.optimization_barrier(
        [[row[corner] for row in screen] for corner in faces.T]
    )
    nearness = screen[2, indices] / (1 - _CLEARANCE / jnp.linalg.norm(vertices[indices], axis=-1))

    def is_clear(ray: tuple[Array, Array, Array]) -> Array:
        u, v, start = ray
        wa = (bx - u) * (cy - v) - (by - v) * (cx - u)
        wb = (cx - u) * (ay - v) - (cy - v) * (ax - u)
        wc = (ax - u) * (by - v) - (ay - v) * (bx - u)
        ahead = wa * (az - start) + wb * (bz - start) + wc * (cz - start)
        lowest, highest = jnp.minimum(jnp.minimum(wa, wb), wc), jnp.maximum(jnp.maximum(wa, wb), wc)
        return ~jnp.any(((lowest >= 0) & (ahead > 0)) | ((highest <= 0) & (ahead < 0)))

    return jax.lax.map(is_clear, (screen[0, indices], screen[1, indices], nearness), batch_size=_RAYS_AT_ONCE)


def _unit(vector: Array) -> Array:
    return vector / jnp.linalg.norm(vector)
