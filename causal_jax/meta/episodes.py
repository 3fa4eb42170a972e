"""A batch of quiz episodes, played by a network."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.meta.networks import Memory, Network
from causal_jax.meta.quiz import Observation
from causal_jax.meta.tasks import Tasks
from causal_jax.training.layers import Params


class Episodes(NamedTuple):
    """B episodes of S information steps, up to the answer. The batch is the last axis."""

    values: jax.Array  # [S, V, B], the samples
    probes: jax.Array  # [S, B]
    probe_logits: jax.Array  # [S, V, B]
    memories: Memory  # [S, ..., B], after each sample
    scores: jax.Array  # [V, B], the reward that it expects of each answer


@dataclasses.dataclass(frozen=True)
class Player:
    """A network that acts. Unless it is `active`, its probes are drawn at random.

    It never takes an action of the wrong phase, since the cue says which phase it is.
    """

    network: Network
    active: bool

    def remember(self, params: Params, memory: Memory, seen: Observation) -> Memory:
        return self.network.apply(params, memory, seen, method="remember")  # type: ignore[return-value]

    def expect(self, params: Params, memory: Memory, cue: jax.Array) -> jax.Array:
        """The reward `[V, B]` of each answer."""
        scores = jnp.asarray(self.network.apply(params, memory, cue, method="answer"))
        return self.network.scales.reward * scores

    def choose_probe(
        self, params: Params, memory: Memory, gumbel: jax.Array, greedy: bool
    ) -> tuple[jax.Array, jax.Array]:
        """The nodes `[B]` to try under `gumbel [V, B]` noise, and the logits behind them."""
        if not self.active:
            return gumbel.argmax(0), jnp.zeros_like(gumbel)
        logits = jnp.asarray(self.network.apply(params, memory, method="probe"))
        return (logits if greedy else logits + gumbel).argmax(0), logits

    def play(self, params: Params, tasks: Tasks, gumbel: jax.Array, greedy: bool) -> Episodes:
        """`gumbel [S, V, B]` is the noise for its probes."""
        steps, size, batch = gumbel.shape

        def step(memory: Memory, inputs: tuple[jax.Array, ...]) -> tuple[Memory, tuple]:
            samples, noise, is_last = inputs
            probes, logits = self.choose_probe(params, memory, noise, greedy)
            action = jax.nn.one_hot(probes, 2 * size, axis=0)
            values = (samples[:size] * action[:size, None]).sum(0)
            seen = Observation(values, tasks.cue * is_last, action, jnp.zeros(batch))
            memory = self.remember(params, memory, seen)
            return memory, (values, probes, logits, memory)

        # All episodes begin alike.
        blank = jax.tree.map(lambda x: x[..., None], Observation.blank(size))
        first = self.remember(params, self.network.start(1), blank)
        memory, recorded = jax.lax.scan(
            step,
            jax.tree.map(lambda x: jnp.repeat(x, batch, -1), first),
            (tasks.samples, gumbel, jnp.arange(steps) == steps - 1),
        )
        return Episodes._make([*recorded, self.expect(params, memory, tasks.cue)])
