"""Fits the reward of a step, or its termination, to its objects."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from causal_jax.learn.run import Run
from causal_jax.learn.table import Table
from causal_jax.model.rewards import RewardModel, RewardNetwork, reward_inputs
from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Params, init_params
from causal_jax.training.log import CHUNK
from causal_jax.training.regression import minimise

_RATE, _OBJECTS_IN_BATCH = 6e-3, 512
_SHRINKAGE = 0.003  # An object with no say in the reward must add nothing, however many there are.


def fit_rewards(run: Run, table: Table) -> RewardModel | None:
    """None unless every file has rewards."""
    found = []
    for file, data in enumerate(run.corpus.files):
        if data.rewards is None:
            return None
        found.append(data.rewards[tuple(table.frames[table.frames[:, 0] == file, 1:].T)])
    rewards, present = np.concatenate(found), table.ready.reshape(-1, table.crowd)
    objects = reward_inputs(table.nodes, table.change).reshape(*present.shape, -1)
    return fit_to_objects(run, np.asarray(objects), present, rewards)


def fit_to_objects(
    run: Run, objects: np.ndarray, present: np.ndarray, values: np.ndarray, binary: bool = False
) -> RewardModel:
    """From `objects [R, N, F]` to `values [R]` or, if those are `binary`, to their log-odds."""
    centre, spread = (0.0, 1.0) if binary else (float(values.mean()), float(values.std()))
    weight, target = float(present.sum(1).mean()) ** -0.5, (values - centre) / (spread or 1)
    size, known = round_batch(_OBJECTS_IN_BATCH / present.shape[1]), np.flatnonzero(present.any(1))

    def draw() -> tuple:
        frames = run.rng.choice(known, (CHUNK, size))
        weights = np.float32(weight) * present[frames].swapaxes(1, 2)
        return objects[frames].swapaxes(1, 3), weights, target[frames]

    init = functools.partial(RewardNetwork().init, objects=objects[:1].T, weight=present[:1].T)
    loss, start = _surprise if binary else _loss, init_params(init, run.rng)
    params = minimise(loss, start, draw, run.config.updates // 3, _RATE, run.log)
    return RewardModel(params, centre, spread, weight)


def _loss(params: Params, carry: None, batch: tuple) -> tuple[jax.Array, tuple]:
    objects, weight, target = batch
    guess, size = map(jnp.asarray, RewardNetwork().apply(params, objects, weight))
    loss = ((guess - target) ** 2).mean()
    return loss + _SHRINKAGE * size, (carry, {"reward_loss": loss})


def _surprise(params: Params, carry: None, batch: tuple) -> tuple[jax.Array, tuple]:
    objects, weight, target = batch
    logits, _ = RewardNetwork().apply(params, objects, weight)
    loss = optax.sigmoid_binary_cross_entropy(logits, target).mean()
    return loss, (carry, {"termination_loss": loss})
