"""The best possible answer from the samples that an agent gathered.

The posterior is exact, over every labelled graph. It factors into the DAG among the visible nodes
and the hidden root's weights h. Given the DAG, a sample's residuals are `noise + h * hidden noise`,
a Gaussian with covariance `I + h h'`.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.meta.models import RandomModels
from causal_jax.meta.quiz import INTERVENING, Quiz

_MOST_NODES = 5  # Six have some 600 million labelled graphs.
_MOST_DEVIATIONS = 1000  # Of the noise, in a probe. Beyond that, float32 loses the posterior.


class _Graphs(NamedTuple):
    """G visible DAGs, and H rows of hidden weights, of which h and -h count as one."""

    weights: np.ndarray  # [V, V, G]
    effects: np.ndarray  # [V, V, V, G]: with node c forced, how much of j's noise reaches node i
    hidden: np.ndarray  # [H, V]
    log_prior: np.ndarray  # [H, G]
    log_probe: np.ndarray  # [V, H, G], the density of each node at the probe's value
    noise: np.ndarray  # Its standard deviation.
    cue: np.ndarray  # The value that the cued node is forced to.


def can_list(quiz: Quiz) -> bool:
    """Whether the quiz's graphs can be listed and weighed."""
    models = quiz.models
    return (
        type(models) is RandomModels
        and abs(quiz.probe_value) <= _MOST_DEVIATIONS * models.noise_scale
        and models.num_nodes <= _MOST_NODES
        and models == RandomModels(num_nodes=models.num_nodes, noise_scale=models.noise_scale)
    )


@functools.cache
def _list_graphs(size: int, noise: float, probe: float, cue: float) -> _Graphs:
    upper = np.zeros((3 ** (size * (size - 1) // 2), size, size), np.int8)
    upper[:, *np.triu_indices(size, 1)] = list(
        itertools.product((-1, 0, 1), repeat=size * (size - 1) // 2)
    )
    shuffled = [
        upper[:, order][:, :, order] for order in map(list, itertools.permutations(range(size)))
    ]
    weights, orderings = np.unique(np.concatenate(shuffled), axis=0, return_counts=True)
    hidden = np.array(list(itertools.product((-1, 0, 1), repeat=size)))[3**size // 2 :]

    free = 1 - np.eye(size)
    effects = np.linalg.inv(np.eye(size) - (weights[:, None] * free[:, None]).swapaxes(2, 3))
    spread = np.linalg.inv(np.eye(size) - weights.swapaxes(1, 2))
    variance = noise**2 * ((spread**2).sum(2, keepdims=True) + (spread @ hidden.T) ** 2)
    graphs = _Graphs(
        weights=np.moveaxis(weights, 0, -1),
        effects=np.moveaxis(effects, 0, -1),
        hidden=hidden,
        log_prior=np.log(orderings * (1 + hidden.any(1, keepdims=True))),
        log_probe=np.moveaxis(-0.5 * (probe**2 / variance + np.log(variance)), 0, -1),
        noise=np.array(noise),
        cue=np.array(cue),
    )
    return _Graphs(*(np.asarray(array, np.float32, order="C") for array in graphs))


def expectations(quiz: Quiz, values: jax.Array, probes: jax.Array, cue: jax.Array) -> jax.Array:
    """The posterior mean of what each answer earns, `[E, V]`.

    Args:
      quiz: one that `can_list`.
      values: `[E, S, V]`, the samples of E episodes.
      probes: `[E, S]`, the node that was probed for each.
      cue: `[E]`, the forced node.
    """
    assert isinstance(quiz.models, RandomModels)
    graphs = _list_graphs(
        quiz.num_visible, quiz.models.noise_scale, quiz.probe_value, quiz.cue_value
    )
    return _expectations(quiz.mode, graphs, values, probes, cue)


@functools.partial(jax.jit, static_argnums=0)
def _expectations(mode: str, graphs: _Graphs, *episodes: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda episode: _expect(mode, graphs, *episode), episodes)


def _expect(
    mode: str, graphs: _Graphs, values: jax.Array, probes: jax.Array, cue: jax.Array
) -> jax.Array:
    size = values.shape[1]
    probed = jax.nn.one_hot(probes, size)  # [S, V]
    free = 1 - probed if mode in INTERVENING else jnp.ones((1, size))
    explained = sum(values[:, i, None, None] * graphs.weights[i] for i in range(size))
    residuals = (values[..., None] - explained) * free[..., None] / graphs.noise  # [S, V, G]

    hidden = graphs.hidden[:, None] * free  # [H, S or 1, V]
    pull = hidden / (1 + (hidden**2).sum(-1, keepdims=True))  # From residuals to the hidden noise.
    i, j = np.triu_indices(size)
    precision = (np.eye(size)[i, j] - hidden[..., i] * pull[..., j]) * (1 + (i != j))
    products = residuals[:, i] * residuals[:, j]
    if len(free) == 1:
        products = products.sum(0, keepdims=True)
    log_det = jnp.log1p((hidden**2).sum(-1)).mean(1, keepdims=True) * len(values)
    log_posterior = graphs.log_prior - 0.5 * (jnp.tensordot(precision, products) + log_det)
    if mode == "conditional":
        log_posterior -= sum(count * graphs.log_probe[k] for k, count in enumerate(probed.sum(0)))
    posterior = jnp.exp(log_posterior - log_posterior.max())
    weight = posterior.sum(0)  # [G]

    # The posterior sum of each node's noise at the answer, for each DAG: [V, G].
    noise = jnp.zeros((size, 1))
    if mode == "counterfactual":
        # The last residuals are that noise. The probed node shows none, but shares the root's.
        share = (graphs.hidden @ probed[-1])[:, None] * pull[:, -1]
        unseen = ((share.T @ posterior) * residuals[-1]).sum(0)
        noise = graphs.noise * (weight * residuals[-1] + probed[-1][:, None] * unseen)
    inputs = jnp.where((jnp.arange(size) == cue)[:, None], graphs.cue * weight, noise)
    return (jnp.asarray(graphs.effects)[cue] * inputs).sum((1, 2)) / weight.sum()
