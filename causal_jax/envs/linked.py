"""The common ground of worlds whose objects are joined by links that no frame shows."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from causal_jax.data.errors import require
from causal_jax.envs import base


class Scene(NamedTuple):
    """A `state [N, S]`, and the kind of link from each row to each column, `links [N, N]`."""

    state: jax.Array
    links: jax.Array


@dataclasses.dataclass(frozen=True)
class Linked(base.World, abc.ABC):
    """A world of pure functions that draws its links for each episode, and records them apart."""

    is_series: ClassVar[bool] = False
    records_state: ClassVar[bool] = True  # A recorded frame is a state that can be advanced.

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Scene:
        """Draws a first state, and the links."""

    @abc.abstractmethod
    def advance(self, state: jax.Array, links: jax.Array) -> base.Transition:
        """Moves `state [N, S]` on by one frame under `links [N, N]`, with no randomness.

        The result's parents are the links that acted at any moment of the frame.
        """

    @property
    def links_last(self) -> bool:
        """Whether the links stay as they are for a whole episode."""
        return True

    def relink(self, key: jax.Array, links: jax.Array) -> jax.Array:
        """The links of the next frame."""
        return links

    def observe(self, key: jax.Array, scene: Scene) -> jax.Array:
        """What is recorded of a scene, `[N, D]`."""
        return scene.state

    def step(self, key: jax.Array, scene: Scene) -> tuple[Scene, jax.Array]:
        """The next scene, and the step's graph `[N, N]`."""
        result = self.advance(*scene)
        return Scene(result.state, self.relink(key, scene.links)), result.graph

    def record(self, key: jax.Array, steps: int) -> dict[str, jax.Array]:
        """One episode's `states [T+1, N, D]`, `graphs [T, N, N]` and lasting `links [N, N]`."""

        def frame(scene: Scene, time: jax.Array) -> tuple[Scene, tuple[jax.Array, jax.Array]]:
            noise_key, step_key = jax.random.split(jax.random.fold_in(key, time + 1))
            after, graph = self.step(step_key, scene)
            return after, (self.observe(noise_key, scene), graph)

        first = self.init(jax.random.fold_in(key, 0))
        states, graphs = jax.lax.scan(frame, first, jnp.arange(steps + 1))[1]
        episode = {"states": states[..., 0] if self.is_series else states, "graphs": graphs[:-1]}
        return episode | ({"links": first.links} if self.links_last else {})

    def given(self, links: ArrayLike) -> base.Env:
        """This world with `links [N, N]` held fixed, as an ordinary `Env` for `cj.control`."""
        kinds, count = np.asarray(links), self.num_objects
        require(self.records_state, f"{type(self).__name__} does not record its whole state")
        require(kinds.shape == (count, count), f"links must have shape {[count, count]}")
        return _Given(count, self.feature_names, self, tuple(map(tuple, kinds.tolist())))


@dataclasses.dataclass(frozen=True)
class _Given(base.Env):
    feature_names: tuple[str, ...] = dataclasses.field()  # type: ignore[misc]
    world: Linked
    links: tuple[tuple[int, ...], ...]  # A world must be hashable, to be a static argument.

    @property
    def bounds(self) -> np.ndarray | None:
        return self.world.bounds

    def init(self, key: jax.Array) -> jax.Array:
        return self.world.init(key).state

    def step(
        self,
        key: jax.Array,
        state: jax.Array,
        action: jax.Array | None = None,
        blocked: jax.Array | None = None,
    ) -> base.Transition:
        links = jnp.array(self.links)
        return self.world.advance(state, links if blocked is None else links * ~blocked)


def mutual_pairs(key: jax.Array, count: int, probability: float) -> jax.Array:
    """Symmetric `[N, N]`: 1 for each pair with this probability, and otherwise 0."""
    upper = jnp.triu(jax.random.bernoulli(key, probability, (count, count)), 1)
    return (upper | upper.T).astype(jnp.int32)


def runge_kutta(
    rate: Callable[[jax.Array], jax.Array], x: jax.Array, duration: float, longest_step: float
) -> jax.Array:
    """Solves dx/dt = rate(x) over `duration`, by the classical method of fourth order."""
    steps = count_steps(duration, longest_step)
    h = duration / steps

    def step(_: int, x: jax.Array) -> jax.Array:
        a = rate(x)
        b = rate(x + h / 2 * a)
        c = rate(x + h / 2 * b)
        return x + h / 6 * (a + 2 * b + 2 * c + rate(x + h * c))

    return jax.lax.fori_loop(0, steps, step, x)


def count_steps(duration: float, longest_step: float) -> int:
    return max(1, int(np.ceil(duration / longest_step - 1e-6)))
