"""What every world provides."""

import abc
import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.data.errors import require
from causal_jax.data.settings import check_settings
from causal_jax.data.trajectories import NOBODY


@struct.dataclass
class Transition:
    """One step of a world, with its true graph.

    Attributes:
      state: `[N, D]`, the next state.
      parents: `[N, K]`, the objects that each next state depends on, padded with `NOBODY`.
      action_graph: `[N]`, whose next state depends on the action.
      reward: a scalar.
      overflow: true if a buffer was too small. The step is then wrong and must be redone
        with more `headroom`, as `simulate` does.
    """

    state: jax.Array
    parents: jax.Array
    action_graph: jax.Array | None = None
    reward: jax.Array | None = None
    overflow: jax.Array | bool = False

    @property
    def graph(self) -> jax.Array:
        """`[..., N, N]`: row i is a parent of column j. The diagonal is true."""
        objects = jnp.arange(self.parents.shape[-2])
        listed = (self.parents[..., None, :, :] == objects[:, None, None]).any(-1)
        return listed | (objects[:, None] == objects)


def parents_of(graph: jax.Array) -> jax.Array:
    """The `[N, N]` parent table of a dense graph whose rows are causes."""
    return jnp.where(graph.T, jnp.arange(len(graph)), NOBODY)


@dataclasses.dataclass(frozen=True)
class World:
    """A source of trajectories. Its fields are its constants."""

    num_objects: int
    feature_names: ClassVar[tuple[str, ...]] = ("x", "y", "vx", "vy")

    def __post_init__(self) -> None:
        check_settings(self)

    @property
    def types(self) -> np.ndarray | None:
        """`[N]`, the kind of each object."""
        return None

    @property
    def bounds(self) -> np.ndarray | None:
        """`[2, P]`, the corners of the arena."""
        return None


@dataclasses.dataclass(frozen=True)
class Env(World, abc.ABC):
    """A world of pure functions, for use under `jit`, `vmap` and `lax.scan`."""

    action_size: ClassVar[int] = 0  # Actions lie in [-1, 1].

    @abc.abstractmethod
    def init(self, key: jax.Array) -> jax.Array:
        """Draws a first state, `[N, D]`."""

    @abc.abstractmethod
    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array | None = None, blocked: Any = None
    ) -> Transition:
        """Advances `state [N, D]` by one step.

        Where `blocked [N, N]` is true, the row does not act on the column. Only `control.Cut` and
        `control.Remove` pass it, so a world may leave it out.
        """


def if_blocked(blocked: Any) -> dict[str, Any]:
    """The keyword argument, only when it is needed, since a user's world need not take it."""
    return {} if blocked is None else {"blocked": blocked}


def require_fit(count: int, diameter: float, side: float, axes: int = 2) -> None:
    """Refuses more objects than `scatter` can place."""
    room = int(side / diameter - 1e-6) ** axes
    require(
        count <= room,
        f"{count} objects of diameter {diameter:g} do not fit in a box of {side:g}: "
        f"at most {room} can start without overlap",
    )


def scatter(
    key: jax.Array, count: int, diameter: float, side: float, speed: float, axes: int = 2
) -> jax.Array:
    """Positions without overlap, then uniform velocities: `[count, 2 * axes]`.

    Each object lands anywhere inside its own random cell of a grid, at a cost linear in count.
    """
    cell_key, offset_key, velocity_key = jax.random.split(key, 3)
    per_side = min(math.ceil((1.5 * count) ** (1 / axes)), int(side / diameter - 1e-6))
    width = side / per_side
    cells = jax.random.permutation(cell_key, per_side**axes)[:count]
    corners = jnp.stack(jnp.unravel_index(cells, (per_side,) * axes), -1) * width
    offsets = jax.random.uniform(offset_key, (count, axes)) * (width - diameter) + diameter / 2
    velocities = jax.random.uniform(velocity_key, (count, axes), minval=-speed, maxval=speed)
    return jnp.concatenate([corners + offsets, velocities], -1)


def reflect(position: jax.Array, velocity: jax.Array, side: float) -> jax.Array:
    """Mirrors points that have left `[0, side]` back in, and returns the state `[N, 2P]`."""
    folded = position % (2 * side)
    outside = folded > side
    position = jnp.where(outside, 2 * side - folded, folded)
    return jnp.concatenate([position, jnp.where(outside, -velocity, velocity)], -1)


def square(side: float) -> np.ndarray:
    """The bounds of a square arena with a corner at the origin."""
    return np.array([[0, 0], [side, side]], np.float32)
