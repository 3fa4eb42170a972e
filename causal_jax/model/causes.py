"""What every kind of cause gives to a step: its odds, its size, and the change that follows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.model import inference
from causal_jax.model.networks import OWN_EVENTS, Effects
from causal_jax.training.layers import Array, length

# In nats, for each cause, so that an edge that explains nothing fades. It must exceed what a spare
# term gains by bending the Student-t towards Gaussian noise.
PRICE = 0.5
MAX_LOGIT = 12.0  # Evidence can always overrule g.
NEVER = -1e4


class Causes(NamedTuple):
    """Causes that are on or off, in S slots for each of B objects.

    The slots are the K candidate parents, the action if any, the walls, and events of its own.
    """

    logits: jax.Array  # [S, B], g
    pair_logits: jax.Array  # [K, B], g from each pair alone
    prior_logits: jax.Array  # [S, B], which stand in for g until it has learned something
    valid: jax.Array  # [S, B]
    effects: Effects  # [D, S, B]
    base: Effects  # [D, 1, B]
    via: jax.Array | None = None  # [W, K, B], that sender w hit candidate k earlier in the step

    @property
    def expected(self) -> jax.Array:
        """`[S, B]`, the causes that g gives 0.5 or more."""
        return self.valid & (self.logits >= 0)

    @property
    def influence(self) -> jax.Array:
        """`[S, B]`, the expected size of each effect, in deviations of the change."""
        size = length(self.effects.mean)[0] / len(self.effects.mean) ** 0.5
        return jax.nn.sigmoid(self.logits) * size

    def predict(self, active: jax.Array) -> jax.Array:
        """The encoded change `[D, B]` under the `active [S, B]` causes."""
        return inference.total(self.base, self.effects, active).mean[:, 0]

    def infer(self, change: Array, noise: Array | float = 0.0) -> tuple[jax.Array, jax.Array]:
        """A likely set of causes of `change`, sought from g's guess, and posterior log-odds."""
        logits = jnp.clip(self.logits, -MAX_LOGIT, MAX_LOGIT)
        prior = jnp.where(self.valid, logits - PRICE, NEVER)
        start = self.valid & (logits + noise > 0)
        return inference.infer(change, self.base, self.effects, prior, start, jnp.asarray(noise))

    def residuals(self, change: Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
        """What `change` holds beyond the `active` outside causes, and the object's own share."""
        is_own = jnp.arange(len(active))[:, None] >= len(active) - OWN_EVENTS
        whole = -self.predict(jnp.where(is_own, self.expected, active)) + change
        # The residual is shared out by variance, which is its posterior mean.
        alone, total = (
            inference.total(self.base, self.effects, on) for on in (active & is_own, active)
        )
        share = (alone.variance / total.variance)[:, 0]
        foreseen = self.predict(self.expected & is_own)
        return whole, alone.mean[:, 0] - foreseen + share * (change - total.mean[:, 0])


class Weighted(NamedTuple):
    """Stands in for `Causes` where the outcome says nothing further about which ones acted."""

    logits: jax.Array  # [S, B]
    valid: Array  # [S, B]
    expected: jax.Array  # [S, B], the weight of each cause
    predict: Callable[[jax.Array], jax.Array]  # From weights to the change [D, B].
    influence: jax.Array  # [S, B]
    later_logits: jax.Array | None = None  # [S, B], given the whole episode
    action_influence: jax.Array | None = None  # [A, B]
    reward: jax.Array | None = None  # Of each scene.
    weigh: Callable[[Array], jax.Array] | None = None  # From a change to `Posterior.evidence`.
    via: None = None

    def infer(self, change: Array) -> tuple[jax.Array, jax.Array]:
        return self.expected, self.logits if self.later_logits is None else self.later_logits

    def residuals(self, change: Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
        residual = -self.predict(active) + change
        return residual, residual
