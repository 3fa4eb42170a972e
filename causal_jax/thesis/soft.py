"""The default networks with soft weights in place of edges, for the ablation and baselines."""

import dataclasses

import jax
import jax.numpy as jnp

from causal_jax.model import inference
from causal_jax.model.causes import MAX_LOGIT, NEVER, Causes, Weighted
from causal_jax.model.encoding import Batch, Nodes
from causal_jax.model.gated import Networks
from causal_jax.training.layers import Params

_NOTABLE_SLOPE = 0.3  # Only places a probability of 0.5. The baseline is scored by its ranking.


@dataclasses.dataclass(frozen=True)
class Soft(Networks):
    """g's probabilities weigh the effects."""

    def weigh(self, causes: Causes) -> tuple[jax.Array, jax.Array]:
        """The weights `[S, B]`, and the log-odds that stand for them."""
        logits = causes.logits.at[: len(causes.pair_logits)].set(causes.pair_logits)
        return jax.nn.sigmoid(logits) * causes.valid, logits

    def __call__(self, params: Params, batch: Batch) -> Weighted:
        causes = self.causes(params, batch)
        weights, logits = self.weigh(causes)

        def predict(weights: jax.Array) -> jax.Array:
            return inference.weighted(causes.base, causes.effects, weights).mean[:, 0]

        return Weighted(
            logits, causes.valid, weights, predict, causes._replace(logits=logits).influence
        )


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

    def __call__(self, params: Params, batch: Batch) -> Weighted:
        def predict(senders: Nodes) -> jax.Array:
            weighted = Attention.__call__(self, params, dataclasses.replace(batch, senders=senders))
            # Each object has its own copy of its senders, so a sum over objects mixes nothing.
            return weighted.predict(weighted.expected).sum(1)

        slopes = jax.jacrev(predict)(batch.senders)
        slope = jnp.sqrt(sum(jnp.square(field).sum((0, 1)) for field in slopes))
        weighted = super().__call__(params, batch)
        logits = weighted.logits.at[: len(slope)].set(jnp.log(slope / _NOTABLE_SLOPE + 1e-20))
        return weighted._replace(logits=logits)
