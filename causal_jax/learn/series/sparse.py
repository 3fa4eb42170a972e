"""Fits a network to all inputs, and finds the sources that it can do without."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from causal_jax.learn.run import Run
from causal_jax.model.inputs import Regression
from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Params, draw_params
from causal_jax.training.log import CHUNK
from causal_jax.training.optimizers import MUON
from causal_jax.training.regression import minimise

RATE, BATCH = 1e-2, 256
_BLOCKS, _CHECKED = 48, 8  # Of the rows. One block in so many is kept for choices.
_MOST_PASSES = 400
_TRIAL, _CONSTANT = 0.6, 0.2  # Of the run's updates.
_PRICE, _KNEE, _NUDGE = 0.03, 0.1, 0.1  # Of a source, which flattens beyond a slope of the knee.
_IDLE = 0.03  # A slope.
_TOLERATED = 1.5  # Times an output's error.
_NEGLIGIBLE = (2e-4, 0.05)  # Shares of its variance. A few rare events decide the second.


def checked_rows(total: int) -> np.ndarray:
    """`[R]`, the rows that no network here is trained on."""
    return np.arange(total) * _BLOCKS // total % _CHECKED == _CHECKED - 1


def count_updates(run: Run, share: float, rows: int) -> int:
    return min(int(share * run.config.updates), _MOST_PASSES * rows // BATCH)


def fit_sparse(
    run: Run,
    x: np.ndarray,
    y: np.ndarray,
    owners: np.ndarray,
    share: float,
    binary: bool = False,
    spare: np.ndarray | bool = True,
) -> Regression:
    """From `x [X, R]` to `y [Y, R]`, which is standardised or `binary`, in a `share` of updates.

    A source that merely repeats others would take part of their slopes. So a trial puts a price on
    each source among the `owners [X]`, and those that it drops stay out if they are `spare [X]`
    and no output misses them. All stay out if the fit is no better than a constant.
    """
    checks, sources = checked_rows(x.shape[1]), np.eye(owners.max() + 1, dtype=np.float32)[owners]
    limits = np.stack([x.min(1), x.max(1)])[..., None]
    start = Regression({}, np.ones((len(x), 1), np.float32), limits, run.config.width, len(y))
    shapes = jax.eval_shape(start.network.init, jax.random.key(0), x[:, :1], limits)
    rows, tables, size = np.flatnonzero(~checks), [x.T.copy(), y.T.copy()], round_batch(BATCH)

    def draw() -> list[np.ndarray]:
        index = run.rng.choice(rows, (CHUNK, size))
        nudges = np.eye(len(x), dtype=np.float32)[run.rng.integers(len(x), size=index.shape)]
        return [v.swapaxes(1, 2) for v in (*(table[index] for table in tables), nudges)]

    def fit(shown: np.ndarray, share: float, price: float = 0.0) -> Regression:
        model = start.replace(shown=np.float32(shown[:, None]))
        carry = model, sources, np.float32(price), np.float32(binary)
        params, updates = draw_params(shapes, run.rng), count_updates(run, share, len(rows))
        return model.replace(
            params=minimise(_loss, params, draw, updates, RATE, run.log, carry=carry, by=MUON)
        )

    def errors(model: Regression) -> np.ndarray:
        guess = np.asarray(apply(model, x[:, checks]))
        if binary:
            return np.square(jax.nn.sigmoid(guess) - y[:, checks]).mean(1) / y.var(1)
        return np.asarray(np.square(guess - y[:, checks]).mean(1))

    everything = np.ones(len(x), bool)
    if not np.any(spare):
        return fit(everything, share)
    trial, at = fit(everything, _TRIAL, _PRICE), x[:, checks]
    moved = [apply(trial, at + _NUDGE * row[:, None]) for row in np.eye(len(x), dtype=np.float32)]
    squares = np.square((np.array(moved) - np.asarray(apply(trial, at))) / _NUDGE).mean(2).sum(1)
    squares /= np.var(moved) + 1 if binary else 1
    needed = (squares @ sources > _IDLE**2)[owners] | np.logical_not(spare)
    if not needed.all():
        fewer, full = (errors(fit(shown, _TRIAL)) for shown in (needed, everything))
        needed |= (fewer > _TOLERATED * full + _NEGLIGIBLE[binary]).any()
    model, constant = fit(needed, share), np.square(y[:, checks].T - y.mean(1)).mean(0)
    # The checked rows may hold none of a rare event, and a constant is then hard to beat.
    helps = errors(model) < np.maximum(constant / (y.var(1) if binary else 1), 1)
    return model if helps.any() else fit(~everything, _CONSTANT)


@jax.jit
def apply(model: Regression, x: jax.Array) -> jax.Array:
    return model(x)


def root_errors(guess: jax.Array, y: jax.Array) -> jax.Array:
    """`[Y]`. Roots keep the outputs that are hard from drowning those that could be exact."""
    return jnp.sqrt(jnp.square(guess - y).mean(1) + 1e-6)


def _loss(params: Params, carry: tuple, batch: list) -> tuple[jax.Array, tuple]:
    (start, sources, price, binary), (x, y, nudges) = carry, batch
    model, some = start.replace(params=params), slice(x.shape[1] // 2)
    guess = model(x)
    surprise = optax.sigmoid_binary_cross_entropy(guess, binary * y).mean(1)
    loss = jnp.where(binary, jnp.sqrt(surprise + 1e-6), root_errors(guess, y)).mean()

    def total_price() -> jax.Array:
        slopes = (model(x[:, some] + _NUDGE * nudges[:, some]) - guess[:, some]) / _NUDGE
        slopes /= jnp.where(binary, jnp.sqrt(guess.var() + 1), 1)  # Log-odds have no set scale.
        squares = nudges[:, some] @ jnp.square(slopes).sum(0) / (nudges[:, some].sum(1) + 1e-6)
        return price * jnp.log1p(jnp.sqrt(squares @ sources + 1e-6) / _KNEE).mean()

    return loss + jax.lax.cond(price > 0, total_price, lambda: 0 * loss), (
        carry,
        {"dynamics_loss": loss},
    )
