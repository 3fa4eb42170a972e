"""The default networks with soft weights in place of edges, for the ablation and baselines."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from causal_jax.local import inference
from causal_jax.local.causes import MAX_LOGIT, NEVER, Causes, Networks
from causal_jax.local.features import Batch
from causal_jax.local.thesis import Weighted

_NOTABLE_SLOPE = 0.3  # Only places a probability of 0.5. The baseline is scored by its ranking.


@dataclasses.dataclass(frozen=True)
class Soft(Networks):
    """g's probabilities weigh the effects."""

    def causes(self, params: Any, batch: Batch) -> Causes:
        return super().__call__(params, batch)

    def weigh(self, causes: Causes) -> tuple[jax.Array, jax.Array]:
        """The weights `[S, B]`, and the log-odds that stand for them."""
        logits = causes.logits.at[: len(causes.pair_logits)].set(causes.pair_logits)
        return jax.nn.sigmoid(logits) * causes.valid, logits

    def __call__(self, params: Any, batch: Batch) -> Any:
        causes = self.causes(params, batch)
        weights, logits = self.weigh(causes)

        def predict(weights: jax.Array) -> jax.Array:
            return inference.weighted(causes.base, causes.effects, weights).mean[:, 0]

        return Weighted(logits, causes.valid, weights, predict)


@dataclasses.dataclass(frozen=True)
class AllEdges(Soft):
    """Every candidate is a parent: a fully connected graph, in a model that fits any crowd."""

    def weigh(self, causes: Causes) -> tuple[jax.Array, jax.Array]:
        return 1.0 * causes.valid, jnp.full_like(causes.logits, MAX_LOGIT)


@dataclasses.dataclass(frozen=True)
class Attention(Soft):
    """An ungated model: g's network scores the causes, and their softmax mixes the effects."""

    def weigh(self, causes: Causes) -> tuple[jax.Array, jax.Array]:
        scores = causes.logits.at[: len(causes.pair_logits)].add(causes.pair_logits) / 2
        log_weights = jax.nn.log_softmax(jnp.where(causes.valid, scores, NEVER), 0)
        weights = jnp.exp(log_weights)
        return weights, log_weights - jnp.log1p(-weights.clip(max=1 - 1e-6))


@dataclasses.dataclass(frozen=True)
class Jacobian(Attention):
    """The same model, read by how steeply its prediction depends on each candidate."""

    def __call__(self, params: Any, batch: Batch) -> Any:
        def predict(senders: jax.Array) -> jax.Array:
            weighted = Attention.__call__(self, params, dataclasses.replace(batch, senders=senders))
            # Each object has its own copy of its senders, so a sum over objects mixes nothing.
            return weighted.predict(weighted.expected).sum(1)

        slope = jnp.sqrt(jnp.square(jax.jacrev(predict)(batch.senders)).sum((0, 1)))
        weighted = super().__call__(params, batch)
        logits = weighted.logits.at[: len(slope)].set(jnp.log(slope / _NOTABLE_SLOPE + 1e-20))
        return weighted._replace(logits=logits)
