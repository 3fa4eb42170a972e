"""Model-predictive control, by the cross-entropy method."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control import rollouts
from causal_jax.control.interface import Dynamics, require_reward, require_world
from causal_jax.data.errors import require
from causal_jax.data.settings import check_settings, setting

_KEPT_CHOICES = 0.6  # The share of the best plan's discrete choices that a later round keeps.


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["world"],
    meta_fields=["moves", "hold", "samples", "rounds"],
)
@dataclasses.dataclass(frozen=True)
class Planner:
    """Looks `moves * hold` steps ahead. Take its first move for `hold` steps, then plan again.

    Where the world foresees termination, no reward counts after it.
    """

    world: Dynamics
    moves: int = setting(6, "Actions in a plan.", least=1)
    hold: int = setting(4, "Steps for which each is repeated.", least=1)
    samples: int = setting(32, "Plans tried in a round.", least=8)
    rounds: int = setting(2, "Rounds, each around the best plans of the last.", least=1)

    def __post_init__(self) -> None:
        check_settings(self)
        require_world(self.world)
        require(self.world.action_range is not None, "this world has no actions")

    def __call__(self, key: jax.Array, state: Any, last: Any = None) -> jax.Array:
        """The best plan `[moves, ...]` from `state [N, D]`, sought near the rest of `last`."""
        return self.search(key, state, last)[0]

    @jax.jit
    def search(self, key: jax.Array, state: Any, last: Any = None) -> tuple[jax.Array, jax.Array]:
        """The same, and whether the plan's rollout stays within a learned model's training."""
        assert self.world.action_range is not None
        low, high = self.world.action_range
        choices = (
            np.array(self.world.action_choices, int)
            if self.world.action_choices
            else np.zeros(1, int)
        )
        best = jnp.broadcast_to(jnp.where(choices, low, (low + high) / 2), (self.moves, *low.shape))
        if last is not None:
            self.world.check_actions(last, self.moves, "the last plan")
            best = best.at[:-1].set(last[1:])
        frames = self.world.open(jnp.repeat(jnp.asarray(state)[None], self.samples, 0))

        def refine(carry: tuple, key: jax.Array) -> tuple[tuple, jax.Array]:
            (best, centre, spread, kept), (plan_key, world_key) = carry, jax.random.split(key)
            noise = jax.random.normal(plan_key, (self.samples, *best.shape))
            plans = jnp.clip(centre + spread * noise, low, high)
            if choices.any():
                plans = jnp.where(
                    choices, _choose(plan_key, best, choices, kept, plans.shape), plans
                )
            plans = plans.at[0].set(best)
            actions = jnp.repeat(plans, self.hold, 1)
            result = rollouts.run(self.world, world_key, frames, actions, None)
            require_reward(result.rewards)
            rewards = result.rewards
            if result.termination is not None:
                going = jnp.cumprod(1 - result.termination, 1)
                rewards = rewards.at[:, 1:].set(jnp.nan_to_num(rewards[:, 1:]) * going[:, :-1])
            returns = jnp.nan_to_num(rewards.sum(1), nan=-jnp.inf)
            returns = jnp.where(result.overflow, -jnp.inf, returns)
            ranked = jax.lax.top_k(returns, max(2, self.samples // 8))[1]
            elite, valid = plans[ranked], result.valid[ranked[0], -1]
            return (elite[0], elite.mean(0), (elite.std(0) + spread) / 2, _KEPT_CHOICES), valid

        start = best, best, jnp.broadcast_to((high - low) / 2, best.shape), 0.0
        (best, *_), valid = jax.lax.scan(refine, start, jax.random.split(key, self.rounds))
        return best, valid[-1]


def _choose(
    key: jax.Array, best: jax.Array, choices: np.ndarray, kept: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    """Discrete plans. Each choice is that of `best` with the probability `kept`, or else any."""
    keep, choice = jax.random.uniform(jax.random.fold_in(key, 1), (2, *shape))
    return jnp.where(keep < kept, best, jnp.floor(choice * choices))
