"""When and how rigid bodies meet. Both schedulers share this code.

A body is a rounded box: a square of half-side `half`, grown by `radius`. A disc has no half-side
and a square no radius. Two bodies touch when their offset reaches the rounded box with the sums
of both. Everything is elementwise over any shape, with x and y in separate arrays.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Motion(NamedTuple):
    """Position and velocity, of bodies or of one body relative to another."""

    x: jax.Array
    y: jax.Array
    vx: jax.Array
    vy: jax.Array

    def after(self, time: ArrayLike) -> "Motion":
        return Motion(self.x + self.vx * time, self.y + self.vy * time, self.vx, self.vy)

    def between(self, first: ArrayLike, second: ArrayLike) -> "Motion":
        """The motion of bodies `first` relative to bodies `second`, along the leading axis."""
        return Motion(*(value[first] - value[second] for value in self))


# Slower approaches than this share of the relative speed are grazes whose impulse would vanish in
# rounding, so that the same collision would be found for ever.
_GRAZE = 1e-4


def wall_time(x: jax.Array, v: jax.Array, extent: ArrayLike, side: float) -> jax.Array:
    """Time until a body that reaches `extent` from its centre meets a wall of `[0, side]`."""
    gap = jnp.where(v > 0, side - x, x) - extent
    return jnp.where(v == 0, jnp.inf, jnp.maximum(gap, 0) / jnp.abs(v))


def contact_time(pair: Motion, radius: ArrayLike, half: ArrayLike | None = None) -> jax.Array:
    """Time until a pair touches, or infinity. `half=None` is the fast case of two discs."""
    if half is None:
        approach = -(pair.x * pair.vx + pair.y * pair.vy)
        speed2 = pair.vx**2 + pair.vy**2
        clearance = pair.x**2 + pair.y**2 - jnp.square(radius)
        discriminant = approach**2 - speed2 * clearance
        meets = (approach > 0) & (discriminant > _GRAZE**2 * speed2 * jnp.square(radius))
        time = jnp.maximum(clearance, 0) / (approach + jnp.sqrt(jnp.abs(discriminant)))
        return jnp.where(meets, time, jnp.inf)

    # Enter the bounding square. That is a face, unless it lies in a rounded corner.
    enter_x, leave_x = _slab(pair.x, pair.vx, jnp.add(half, radius))
    enter_y, leave_y = _slab(pair.y, pair.vy, jnp.add(half, radius))
    enter = jnp.maximum(jnp.maximum(enter_x, enter_y), 0)
    crosses = enter < jnp.minimum(leave_x, leave_y)
    entry = pair.after(jnp.where(crosses, enter, 0))
    nx, ny, curved = contact_normal(entry, radius, half)
    from_corner = pair._replace(
        x=pair.x - jnp.sign(entry.x) * half, y=pair.y - jnp.sign(entry.y) * half
    )
    face_time = jnp.where(nx * pair.vx + ny * pair.vy < 0, enter, jnp.inf)
    time = jnp.where(curved, contact_time(from_corner, radius), face_time)
    return jnp.where(crosses, time, jnp.inf)


def _slab(x: jax.Array, v: jax.Array, extent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """When `|x + v t| < extent` starts and stops to hold."""
    resting = jnp.where(jnp.abs(x) < extent, jnp.inf, -jnp.inf)
    centre, width = -x / v, extent / jnp.abs(v)
    return jnp.where(v == 0, -resting, centre - width), jnp.where(v == 0, resting, centre + width)


def contact_normal(
    pair: Motion, radius: ArrayLike, half: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The normal of a touching pair, of any length, and whether the surface there is curved."""
    if half is None:
        return pair.x, pair.y, jnp.ones_like(pair.x, bool)
    out_x, out_y = jnp.abs(pair.x) - half, jnp.abs(pair.y) - half
    curved = (out_x >= 0) & (out_y >= 0) & jnp.greater(radius, 0)
    nx = jnp.sign(pair.x) * jnp.where(curved, out_x, out_x > out_y)
    ny = jnp.sign(pair.y) * jnp.where(curved, out_y, out_x <= out_y)
    return nx, ny, curved


def rebound(pair: Motion, nx: jax.Array, ny: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The change of relative velocity in an elastic collision along the normal."""
    size = -2 * (pair.vx * nx + pair.vy * ny) / (nx**2 + ny**2)
    return size * nx, size * ny
