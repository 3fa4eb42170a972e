"""What learned models and true environments have in common."""

import abc
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories

MAX_OBJECTS = 1024  # Graphs are dense here.

Reward = Callable[[jax.Array, Any, jax.Array], jax.Array]  # (state, action, next state) -> scalar


class Frames(NamedTuple):
    """The last W frames of B scenes, less the origin. The latest is last."""

    states: jax.Array  # [B, W, N, D]
    present: jax.Array  # [B, W, N]
    kinds: jax.Array  # [B, N]
    links: jax.Array | None = None  # [B, N, N, 3], see `Window`

    def push(self, state: jax.Array, present: jax.Array) -> "Frames":
        return self._replace(
            states=jnp.concatenate([self.states[:, 1:], state[:, None]], 1),
            present=jnp.concatenate([self.present[:, 1:], present[:, None]], 1),
        )


class Step(NamedTuple):
    """One step of B scenes."""

    state: jax.Array  # [B, N, D], less the origin
    edges: jax.Array  # [B, N, N], probabilities. Row is the cause, and the diagonal is zero.
    action_edges: jax.Array  # [B, N]
    reward: jax.Array | None  # [B]
    overflow: jax.Array  # [B], see `envs.Transition`
    valid: jax.Array  # [B], false where a learned model was far outside its training
    termination: jax.Array | None = None  # [B], the probability that the episode ends


class Dynamics(abc.ABC):
    """A world of N objects as pure functions. Build it once: compiled code is kept for it.

    Attributes:
      feature_names: `[D]`, or None.
      position, velocity: indices into the features.
      dt: a step's displacement per unit of velocity, for all axes or for each.
      origin: `[D]` or `[N, D]`, taken off in double precision, so that map coordinates keep their
        motion.
      unread: features that a step does not read.
      is_series: whether the objects are variables.
      objects_differ: whether more than state and kind tells objects apart.
      kinds: `[N]`.
      window: W, how many frames a step depends on.
      action_range: `[2, A]` or `[2, N, A]`, the lowest and highest action. None without actions.
      action_choices: for each column of the action its number of choices, or 0. Empty if none is
        discrete.
      reward: the user's function, in place of the world's own reward.
    """

    feature_names: tuple[str, ...] | None
    position: tuple[int, ...]
    velocity: tuple[int, ...]
    dt: float | np.ndarray
    origin: np.ndarray
    kinds: np.ndarray
    window: int
    action_range: np.ndarray | None
    reward: Reward | None
    unread: tuple[int, ...] = ()
    is_series: bool = False
    objects_differ: bool = False
    action_choices: tuple[int, ...] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[tuple, Hashable]:
        """To `jit`, all of a world is a constant, unless its class says otherwise."""
        return (), self

    @classmethod
    def tree_unflatten(cls, constant: Hashable, arrays: tuple) -> "Dynamics":
        assert isinstance(constant, Dynamics)
        return constant

    @abc.abstractmethod
    def advance(
        self, key: jax.Array, frames: Frames, action: Any, blocked: Any = None, noise: Any = None
    ) -> Step:
        """A step without the edges in `blocked [B, N, N]`, under any `noise` from `explain`."""

    @abc.abstractmethod
    def explain(
        self, key: jax.Array, frames: Frames, action: Any, after: jax.Array, seen: jax.Array
    ) -> tuple[Step, Any]:
        """The step with the edges that led to `after [B, N, D]` where `seen [B, N]`, and noise."""

    @abc.abstractmethod
    def read_kinds(self, data: Trajectories) -> np.ndarray:
        """`[E, N]`. Raises unless `data` is a recording of this world."""

    def read_links(self, data: Trajectories) -> np.ndarray | None:
        """`[E, T, N, N, 3]`, the hidden links of a recording, in a world that has any."""
        return None

    def own_links(self) -> np.ndarray | None:
        """`[N, N, 3]`, likewise those under which a state is rolled out."""
        return None

    def prepare(self, data: Trajectories) -> Trajectories:
        """A recording without the rows that the world sets aside. Raises if it does not fit."""
        return data

    def check(self, data: Trajectories, frames: np.ndarray, tolerated: float = 0.0) -> None:  # noqa: B027
        """Raises if over a `tolerated` share of the states in `frames [E, T]` is out of range."""

    def doubt_independence(self, rewards: bool = True, terminations: bool = True) -> str | None:
        """Why parts of scenes cannot be joined anew, with such signals, if they cannot."""
        return None

    def find_ties(self, noise: Any) -> np.ndarray | jax.Array | bool:
        """`[..., N + 1, N + 1]`: who may depend on whom without an edge. Last is the action.

        `noise` is from `explain`.
        """
        return False

    @property
    def num_objects(self) -> int:
        return len(self.kinds)

    def open(self, states: Any) -> Frames:
        """From the user's `[B, N, D]` or, where a step needs more frames, `[B, W, N, D]`.

        Any number of frames will do, and the last `window` are used. NaN marks an absent object.
        Series may leave out their last axis.
        """
        states, scene = jnp.asarray(states), (self.num_objects, self.origin.shape[-1])
        if self.is_series and states.shape[-1:] == scene[:1] != (1,):
            states = states[..., None]
        if states.ndim == 3 and (self.velocity or not self.position):
            states = states[:, None]
        wanted = list(scene) if self.window == 1 else [self.window, *scene]
        require(states.shape[2:] == scene and states.shape[1], f"a state must have shape {wanted}")
        missing = (0, 0), (max(0, self.window - states.shape[1]), 0), (0, 0), (0, 0)
        states = jnp.pad(states[:, -self.window :] - self.origin, missing, constant_values=jnp.nan)
        present = ~jnp.isnan(states).any(-1)
        kinds = jnp.broadcast_to(self.kinds, (len(states), self.num_objects))
        links = self.own_links()
        each = None if links is None else jnp.broadcast_to(links, (len(states), *links.shape))
        return Frames(jnp.where(present[..., None], states, 0), present, kinds, each)

    def check_actions(self, actions: Any, count: int, name: str) -> None:
        """Raises unless there are `count` of this world's actions, or None where it has none."""
        if self.action_range is None:
            require(actions is None, "this world has no actions")
        else:
            shape = (count, *self.action_range.shape[1:])
            require(np.shape(actions) == shape, f"{name} must have shape {list(shape)}")

    def score(self, frames: Frames, action: Any, after: jax.Array, own: Any) -> jax.Array | None:
        """The reward `[B]` of a step: by the user's function if there is one, or else `own`."""
        if self.reward is None:
            return own
        before, after = frames.states[:, -1] + self.origin, after + self.origin
        if self.is_series:
            before, after = before[..., 0], after[..., 0]
        reward = jax.vmap(self.reward)(before, action, after)
        require(jnp.ndim(reward) == 1, "reward= must return one number")
        return reward


def require_world(world: Any) -> None:
    advice = "use Learned(model, data) or Simulated(env)"
    require(isinstance(world, Dynamics), f"a {type(world).__name__} is not a world; {advice}")


def require_index(name: str, index: Any, count: int) -> None:
    if not isinstance(index, jax.core.Tracer):
        whole = np.ndim(index) == 0 and np.asarray(index).dtype.kind in "iu"
        message = f"there is no {name} {index}; they run from 0 to {count - 1}"
        require(whole and 0 <= index < count, message)


def require_few(count: int) -> None:
    require(count <= MAX_OBJECTS, f"{count} objects are over control's limit of {MAX_OBJECTS}")


def require_reward(reward: Any) -> None:
    require(reward is not None, "there is no reward: train on data with rewards, or pass reward=")
