"""A batch of quiz episodes, played by a network."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.meta.models import Split
from causal_jax.meta.networks import Network
from causal_jax.meta.quiz import Quiz, QuizState


class Episodes(NamedTuple):
    """B episodes of S information steps, up to the answer. The batch is the last axis."""

    state: QuizState
    values: jax.Array  # [S, V, B], the samples
    probes: jax.Array  # [S, B]
    probe_logits: jax.Array  # [S, V, B]
    baselines: jax.Array  # [S + 1, B], before each action
    memories: Any  # [S, ..., B], after each sample
    scores: jax.Array  # [V, B], of the answers
    outcome: jax.Array  # [V, B], what each answer earns. Trainers may read only the one they give.


@dataclasses.dataclass(frozen=True)
class Player:
    """A network that acts. Unless it is `active`, its probes are drawn at random.

    It never takes an action of the wrong phase, since the cue says which phase it is.
    """

    network: Network
    active: bool

    def call(self, params: Any, method: str, *arguments: Any) -> Any:
        return self.network.apply(params, *arguments, method=method)

    def choose_probe(
        self, params: Any, memory: Any, key: jax.Array, greedy: bool
    ) -> tuple[jax.Array, jax.Array]:
        """The nodes `[B]` to try, and the logits `[V, B]` that they came from."""
        logits = self.call(params, "probe", memory) * self.active
        if greedy and self.active:
            return logits.argmax(0), logits
        return jax.random.categorical(key, logits, axis=0), logits

    def play(
        self, quiz: Quiz, params: Any, tasks: jax.Array, key: jax.Array, split: Split, greedy: bool
    ) -> Episodes:
        """`tasks [B]` are keys for the models and their noise, and `key` is for the agent."""
        batched = functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
        steps = quiz.info_steps
        keys = jax.vmap(lambda task: jax.random.split(task, steps + 2), out_axes=1)(tasks)
        state, observation = batched(lambda task: quiz.init(task, split))(keys[0])

        def step(carry: tuple, keys: tuple[jax.Array, jax.Array]) -> tuple[tuple, tuple]:
            state, _, memory = carry
            probes, logits = self.choose_probe(params, memory, keys[1], greedy)
            state, seen = batched(quiz.probe)(keys[0], state, probes)
            after = self.call(params, "remember", memory, seen)
            return (state, seen, after), (
                seen.values,
                probes,
                logits,
                self.call(params, "value", memory),
                after,
            )

        memory = self.call(params, "remember", self.network.start(len(tasks)), observation)
        (state, observation, memory), (values, probes, logits, baselines, memories) = jax.lax.scan(
            step, (state, observation, memory), (keys[1:-1], jax.random.split(key, steps))
        )
        return Episodes(
            state=state,
            values=values,
            probes=probes,
            probe_logits=logits,
            baselines=jnp.concatenate([baselines, self.call(params, "value", memory)[None]]),
            memories=memories,
            scores=self.call(params, "answer", memory, observation.cue),
            outcome=batched(quiz.outcome)(keys[-1], state),
        )
