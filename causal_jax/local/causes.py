"""g and f applied to a batch: every possible cause, its odds and its effect."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.local import inference
from causal_jax.local.features import Batch, Shape, describe, pair_slots, split
from causal_jax.local.networks import OWN_EVENTS, Effects
from causal_jax.training.layers import draw_params

# Effects far below this variance are not worth an edge. Without it, edges are switched on to patch
# the own term's small errors.
VARIANCE_FLOOR = 1e-3
# In nats, for each cause, so that an edge that explains nothing fades. It must exceed what a spare
# term gains by bending the Student-t towards Gaussian noise.
PRICE = 0.5
MAX_LOGIT = 12.0  # Evidence can always overrule g.
NEVER = -1e4


class Causes(NamedTuple):
    """All S slots of B objects: the K candidate parents, then the action if any, then the rest."""

    logits: jax.Array  # [S, B], g
    pair_logits: jax.Array  # [K, B], g from each pair alone
    hunch: jax.Array  # [S, B]
    valid: jax.Array  # [S, B]
    effects: Effects  # [D, S, B]
    base: Effects  # [D, 1, B]

    @property
    def expected(self) -> jax.Array:
        """`[S, B]`, the causes that g gives 0.5 or more."""
        return self.valid & (self.logits >= 0)

    def predict(self, active: jax.Array) -> jax.Array:
        """The encoded change `[D, B]` under the `active [S, B]` causes."""
        return inference.total(self.base, self.effects, active).mean[:, 0]

    def infer(
        self, change: jax.Array, noise: jax.Array | float = 0.0
    ) -> tuple[jax.Array, jax.Array]:
        """A likely set of causes of `change`, sought from g's guess, and posterior log-odds."""
        logits = jnp.clip(self.logits, -MAX_LOGIT, MAX_LOGIT)
        prior = jnp.where(self.valid, logits - PRICE, NEVER)
        start = self.valid & (logits + noise > 0)
        return inference.infer(change, self.base, self.effects, prior, start, jnp.asarray(noise))


@dataclasses.dataclass(frozen=True)
class Networks:
    """g and f. Either may be swapped for any module with the same inputs and outputs."""

    shape: Shape
    graph: nn.Module
    dynamics: nn.Module

    def count_slots(self, candidates: int) -> int:
        return candidates + bool(self.shape.actions) + self.shape.axes + OWN_EVENTS

    def init(self, rng: np.random.Generator, batch: Batch) -> Any:
        def shapes() -> Any:
            key, slots = jax.random.key(0), describe(batch, self.shape)
            return {
                "graph": self.graph.init(key, slots, batch.valid),
                "dynamics": self.dynamics.init(key, slots),
            }

        return draw_params(jax.eval_shape(shapes), rng)

    def settle(self, params: Any, batch: Batch) -> Any:
        """The trained weights, with whatever else prediction needs to have measured on `batch`."""
        return params

    def pairs(self, params: Any, own: jax.Array, senders: jax.Array) -> tuple[jax.Array, Effects]:
        """Log-odds and effects of pairs alone, for encoded objects `[F, K, B]`."""
        slots = {"parents": pair_slots(split(own, self.shape), split(senders, self.shape))}
        logits: Any = self.graph.apply(params["graph"], slots, jnp.ones(own.shape[1:], bool))
        effects: Any = self.dynamics.apply(params["dynamics"], slots)
        return logits["pairs"], effects["parents"]

    def walls(self, params: Any, own: jax.Array) -> tuple[jax.Array, Effects]:
        """The same of the walls, for encoded objects `[F, 1, B]`."""
        slots = describe(Batch(own, own, None, None, None), self.shape)
        slots = {kind: slots[kind] for kind in ("parents", "walls")}
        logits: Any = self.graph.apply(params["graph"], slots, jnp.ones(own.shape[1:], bool))
        effects: Any = self.dynamics.apply(params["dynamics"], slots)
        return logits["walls"], effects["walls"]

    def __call__(self, params: Any, batch: Batch) -> Causes:
        slots = describe(batch, self.shape)
        logits: Any = self.graph.apply(params["graph"], slots, batch.valid)
        effects: Any = self.dynamics.apply(params["dynamics"], slots)
        kinds = [kind for kind in ("parents", "action", "walls", "own") if kind in slots]
        joined = jnp.concatenate([logits[kind] for kind in kinds])
        base = effects["always"]
        return Causes(
            logits=joined,
            pair_logits=logits["pairs"],
            hunch=jnp.concatenate(
                [jnp.broadcast_to(slots[k].hunch, logits[k].shape) for k in kinds]
            ),
            valid=jnp.ones_like(joined, bool).at[: len(batch.valid)].set(batch.valid),
            effects=jax.tree.map(lambda *x: jnp.concatenate(x, 1), *(effects[k] for k in kinds)),
            base=base._replace(variance=base.variance + VARIANCE_FLOOR),
        )
