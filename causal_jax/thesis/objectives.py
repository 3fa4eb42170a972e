"""Objectives that train g through f's error, as the thesis does."""

import dataclasses

import jax
import jax.numpy as jnp

from causal_jax.learn.objectives import Metrics, Update
from causal_jax.model import inference
from causal_jax.model.gated import Networks
from causal_jax.thesis.soft import Soft
from causal_jax.training.layers import Params


@dataclasses.dataclass(frozen=True)
class SquaredError:
    """The MSE under soft weights (4.3.1) or, if `sampled`, under a drawn graph with REINFORCE
    (4.3.2). `l1` is the price of each expected parent."""

    l1: float = 0.0
    sampled: bool = False

    def __call__(
        self, networks: Networks, params: Params, update: Update
    ) -> tuple[jax.Array, Metrics]:
        batch, count = update.batch, len(update.batch.valid)
        causes = networks(params, batch)
        weights = causes.expected
        if self.sampled:
            weights = (causes.logits + update.noise[:count] > 0) & causes.valid
        error = batch.weight * jnp.square(causes.predict(weights) - batch.change).mean(0)
        parents = batch.weight * causes.expected[:count].sum(0)
        loss = error.mean() + self.l1 * parents.mean()
        if self.sampled:
            log_chance = jax.nn.log_sigmoid(jnp.where(weights, causes.logits, -causes.logits))
            of_graph = (log_chance * causes.valid).sum(0).reshape(-1, count + 1).sum(1)
            of_frame = jax.lax.stop_gradient(error).reshape(-1, count + 1).mean(1)
            loss += (of_graph * of_frame).mean()
        return loss, {"dynamics_loss": error, "parents_per_object": parents}


def soft_likelihood(
    networks: Networks, params: Params, update: Update
) -> tuple[jax.Array, Metrics]:
    """The default learner's heavy-tailed likelihood, under the weights of `Soft` networks."""
    assert isinstance(networks, Soft)
    batch, causes = update.batch, networks.causes(params, update.batch)
    weights, _ = networks.weigh(causes)
    mean, variance = inference.weighted(causes.base, causes.effects, weights)
    loss = -batch.weight * inference.log_likelihood(batch.change[:, None] - mean, variance)[0]
    parents = batch.weight * weights[: len(batch.valid)].sum(0)
    return loss.mean(), {"dynamics_loss": loss, "parents_per_object": parents}
