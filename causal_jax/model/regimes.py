"""When a parent acts, for links between series that are on only in long stretches."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.trajectories import Trajectories
from causal_jax.model import markov
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.schema import Outcome, Window
from causal_jax.training.layers import Array

if TYPE_CHECKING:
    from causal_jax.model.model import Model

_FREEDOM = 8  # Of the errors' Student-t, so that one wild step does not end a stretch.
_STATES_AT_ONCE = 2**13


def log_likelihood(error: Array) -> jax.Array:
    """Of an `error` in deviations, up to a constant."""
    return -(_FREEDOM + 1) / 2 * jnp.log1p(error**2 / (_FREEDOM - 2))


def follow(
    model: Model, data: Trajectories, episodes: np.ndarray, walls: np.ndarray, past: bool
) -> np.ndarray:
    """See `predictions.follow`. In place of each cause, the result has each of the P parents."""
    causes, schema, steps = model.causes, model.schema, data.num_steps
    assert isinstance(causes, Mechanisms)
    size, total = max(1, _STATES_AT_ONCE // data.num_objects), len(episodes) * steps
    episode, step = np.divmod(np.arange(total + -total % size) % total, steps)
    scenes = schema.scenes(data, episodes[episode], step, size, walls=walls, crowd=data.num_objects)
    fits = np.concatenate([_fits(causes, x.window, x.outcome, schema.unit) for x in scenes])
    fits = fits[:total].reshape(len(episodes), steps, *fits.shape[1:]).transpose(1, 2, 0, 4, 3)
    on = np.where(causes.rates > 0, causes.shares, 0.5).T
    found = jax.jit(markov.beliefs)(fits, np.stack([1 - on, on])[:, None], causes.rates.T)
    before, after = (np.where(causes.rates.T > 0, x[:, 1], 1).swapaxes(0, 1) for x in found)
    return np.stack([before if past else after, 1 + 0 * after, after], -1, dtype=np.float32)


@jax.jit
def _fits(causes: Mechanisms, window: Window, outcome: Outcome, unit: Array) -> jax.Array:
    """`[B, 2, N, P]`, the log-likelihood of a step with each parent off and on."""
    count = len(causes.senders)
    whole, without = causes.leave_out(causes.sources.read(window, unit)[0])
    change = ((outcome.states[:, 0] - window.states[:, -1]) / unit)[..., 0]
    change /= causes.sources.spread[:count]
    guesses = jnp.broadcast_arrays(without[:, :count, : causes.parents], whole[:, :count, None])
    errors = (change[:, None, :, None] - jnp.stack(guesses, 1)) / causes.noise[:, None]
    known = outcome.present[:, 0] & window.present[:, -1]
    return log_likelihood(errors) * known[:, None, :, None]
