"""Fits a machine's variables: first one network for all, whose slopes are g, and then f."""

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.learn.run import Run
from causal_jax.learn.series import sparse, stepwise
from causal_jax.learn.series.table import Table
from causal_jax.model.factored import Factored
from causal_jax.model.inputs import Inputs
from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Params, draw_params
from causal_jax.training.log import CHUNK
from causal_jax.training.optimizers import MUON
from causal_jax.training.regression import minimise

MAX_SOURCES, _MOST_CHOICES = 128, 64
NOTABLE = 0.1  # The slope of an edge, in deviations of the change for one of the source.
_LEAST_SLOPE, _ABOVE_ERROR = 0.04, 15  # Where the network is precise, less than `NOTABLE` counts.
_STEADY, _FEW = 0.7, 0.1  # Of an edge's threshold, and a share of the steps.
_MOST, _PILED = 0.6, 0.7  # Shares of the steps, and of those in which an edge is off.
_RARE, _COMMON = 0.002, 0.03  # The share of steps that an edge must be on in: with a test, or none.
_NOISY, _SIGMAS = 0.05, 3.0  # The former is a share of the variance that the network leaves.
_HARD, _MOST_LEFT = 0.01, 0.25  # A share of the steps, and of the variance with those steps.
_LEAST_ROWS, _SHARE = 1000, 2.0  # The latter is of the run's updates.
_MOST_SLOPES, _MOST_WORK = 40_000_000, 1e9  # The latter is weights times updates.
_COPIES, _JITTER = 3, 0.15  # Of the rows. f also learns from the joint network, near each.
_WOBBLE, _AT_RANDOM = 0.4, 0.04  # The spread of the log threshold, and a share of random graphs.
_REPEATS = 0.003  # The share of a variable's variance that the others leave, if it repeats them.
_TILE = 1024


def read_inputs(run: Run, table: Table) -> Inputs:
    choices = np.resize(_count_choices(run), table.actions)
    usable = (choices <= _MOST_CHOICES) & np.isfinite(table.sources.spread[table.count :])
    return Inputs(table.sources, tuple((choices * usable).astype(int).tolist()))


def _count_choices(run: Run) -> np.ndarray:
    """`[A]`. A column is discrete if it is in every file, which may each show only some choices."""
    each = np.array([data.action_choices for data in run.corpus.files], int)
    return np.asarray(each.max(0) * each.all(0))


def fit_joint(run: Run, table: Table) -> Factored | None:
    """All but f. None without actions, with too many sources, or with too few whole frames."""
    train, count = table.train, table.count
    whole = train.known[:, :count].all(1)
    if not table.actions or table.actions + count > MAX_SOURCES or whole.sum() < _LEAST_ROWS:
        return None
    inputs, changes = read_inputs(run, table), train.effects[whole, :count].T
    centre, scale = changes.mean(1), changes.std(1)
    scale *= scale > 1e-3 * abs(centre)  # A counter changes alike at every step.
    y = np.asarray(
        (changes - centre[:, None]) / np.where(scale, scale, np.inf)[:, None], np.float32
    )
    x, checks = np.asarray(inputs.from_slots(train.slots[whole])), sparse.checked_rows(y.shape[1])
    own = (np.insert(train.slots[whole][:, table.source == j], 0, 1, 1) for j in range(count))
    alone = [
        stepwise.residual(np.asarray(a, np.float64), b).std() for a, b in zip(own, y, strict=True)
    ]
    unit = np.nan_to_num(table.sources.spread[:count], posinf=0)
    causes = Factored(
        inputs=inputs,
        joint=sparse.fit_sparse(
            run, x, y, inputs.owners, 2 * _SHARE, spare=_find_repeats(x, count)
        ),
        params={},
        thresholds=np.zeros((count, count + table.actions), np.float32),
        centre=np.asarray(centre * unit, np.float32),
        scale=np.asarray(scale * unit, np.float32),
        alone=np.maximum(alone, 1e-3, dtype=np.float32),
        width=run.config.width if count <= 16 else run.config.width // 2,
    )
    thresholds = _choose_thresholds(causes, x[:, checks], y[:, checks])
    for copy, first in table.duplicates.items():
        thresholds[[copy, first], [first, copy]] = np.inf
    return causes.replace(thresholds=thresholds)


def _find_repeats(x: np.ndarray, count: int) -> np.ndarray:
    """`[X]`, which of the first `count` inputs `[X, R]` all but follow from the others."""
    left = stepwise.unexplained(
        x[:count, :: 1 + x.shape[1] // 4000].T.astype(float), np.zeros(count)
    )
    return np.pad(left < _REPEATS, (0, len(x) - count))


def standardised(causes: Factored, table: Table, held_out: bool) -> tuple[np.ndarray, np.ndarray]:
    """The inputs `[X, R]` and changes `[N, R]` of the whole frames."""
    rows, count = table.held_out if held_out else table.train, table.count
    whole = rows.known[:, :count].all(1)
    changes = rows.effects[whole, :count] * np.nan_to_num(table.sources.spread[:count], posinf=0)
    y = (changes - causes.centre) / np.where(causes.scale, causes.scale, np.inf)
    return np.asarray(causes.inputs.from_slots(rows.slots[whole])), np.asarray(y.T, np.float32)


def measure_slopes(causes: Factored, x: np.ndarray) -> np.ndarray:
    """`[R, N, S]`, at inputs `[X, R]`."""
    tiles = np.resize(np.arange(x.shape[1]), (-(-x.shape[1] // _TILE), _TILE))
    bare = causes.replace(params={})
    found = [np.asarray(_slopes(bare, x[:, tile])) for tile in tiles]
    return np.concatenate(found)[: x.shape[1]]


@jax.jit
def _slopes(causes: Factored, x: jax.Array) -> jax.Array:
    return causes.slopes(x)[0].transpose(2, 0, 1)


def _choose_thresholds(causes: Factored, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    slopes, errors = measure_slopes(causes, x), y - np.asarray(sparse.apply(causes.joint, x))
    size, deviation = abs(slopes), errors.std(1, keepdims=True)
    least = np.clip(_ABOVE_ERROR * deviation, _LEAST_SLOPE, NOTABLE)
    thresholds = np.where(always_holds(size / least, deviation), 0, least)
    share = (size > thresholds).mean(0)

    # A network that fits noise has slopes too. A real one helps on rows that it has not seen.
    owners, ones = causes.inputs.owners, np.ones((x.shape[1], 1))
    news = np.ones((x.shape[1], size.shape[2]))
    for source in np.flatnonzero(np.bincount(owners) == 1):
        others = np.hstack([x[owners != source].T, ones])
        news[:, source] = stepwise.residual(others, x[owners == source][0])
    moves = slopes * news[:, None]
    gains = moves * (moves + 2 * errors.T[..., None])
    helps = gains.mean(0) * len(gains) ** 0.5 > _SIGMAS * gains.std(0)
    plain = (share > _COMMON) & is_noiseless(errors)[:, None]
    allowed = (share > _RARE) & (helps | plain)
    allowed[np.diag_indices(len(y))] = False
    return np.where(allowed, thresholds, np.inf).astype(np.float32)


def is_noiseless(errors: np.ndarray) -> np.ndarray:
    """`[N]`, from standardised errors `[N, R]`. A few hard steps, such as impacts, are no noise."""
    squares = np.sort(np.square(errors), 1)
    usual = squares[:, : round((1 - _HARD) * squares.shape[1])]
    return np.asarray((usual.mean(1) < _NOISY) & (squares.mean(1) < _MOST_LEFT))


def always_holds(sizes: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """`[N, S]`, from slopes over their thresholds `[R, N, S]` and each error's `deviation [N, 1]`.

    A slope that only passes through zero, as a sine's does at its peak, leaves the cause's value
    as needed as ever. Where a cause really lets go, its slopes pile up at zero instead. Only a
    precise network shows the difference.
    """
    off = (sizes <= 1).mean(0)
    passes = (off < 1 - _MOST) & ((sizes < 0.5).mean(0) < _PILED * off) & (deviation < NOTABLE / 2)
    return np.asarray(passes | (np.quantile(sizes, _FEW, 0) > _STEADY))


def fit_forecast(run: Run, table: Table, causes: Factored) -> Factored:
    """Adds f, which learns under g's edges and under others near them."""
    (x, y), count, rng = standardised(causes, table, held_out=False), table.count, run.rng
    total = x.shape[1]
    picked = np.resize(
        rng.permutation(total), min(_COPIES * total, _MOST_SLOPES // causes.thresholds.size)
    )
    x, y, owners = x[:, picked], y[:, picked], causes.inputs.owners
    if len(picked) > total:
        continuous = (np.bincount(owners) == 1)[owners, None]
        x[:, total:] += _JITTER * continuous * x[:, rng.integers(total, size=len(picked) - total)]
        y[:, total:] = np.asarray(sparse.apply(causes.joint, x[:, total:]))
    sizes = abs(measure_slopes(causes, x)[..., :count]) + 1e-9
    sizes /= causes.thresholds[:, :count] + 1e-20
    size, tables = round_batch(sparse.BATCH), [x.T.copy(), y.T.copy()]

    def draw() -> list[np.ndarray]:
        index = rng.integers(len(picked), size=(CHUNK, size))
        edges = sizes[index] > np.asarray(
            rng.lognormal(-0.1, _WOBBLE, (*index.shape, 1, 1)), np.float32
        )
        # A user may cut an edge, or give a graph of their own.
        odd = rng.random(index.shape) < _AT_RANDOM
        flips = rng.random((odd.sum(), count, count)) < rng.random((odd.sum(), 1, 1)) ** 2
        edges[odd] ^= flips
        batches = *(values[index] for values in tables), edges, odd
        return [np.moveaxis(v, 1, -1) for v in batches]

    width = len(x) + count
    shapes = jax.eval_shape(
        causes.network.init, jax.random.key(0), np.zeros((width, 1)), np.zeros((2, width, 1))
    )
    params = jax.tree.map(lambda *v: np.stack(v), *(draw_params(shapes, rng) for _ in y))
    weights = sum(v.size for v in jax.tree.leaves(params))
    updates = min(sparse.count_updates(run, _SHARE, total), int(_MOST_WORK / weights))
    params = minimise(_loss, params, draw, updates, sparse.RATE, run.log, carry=causes, by=MUON)
    return causes.replace(params=params)


def _loss(params: Params, causes: Factored, batch: list) -> tuple[jax.Array, tuple]:
    x, y, edges, odd = batch
    guess = causes.replace(params=params).forecast(x, edges)
    loss = sparse.root_errors(guess * ~odd, y * ~odd).mean()
    return loss + 0.1 * jnp.mean(odd * jnp.square(guess - y)), (causes, {"dynamics_loss": loss})
