"""Who influences whom over a whole recording, as tables."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats

from causal_jax.analysis import messages, series_messages
from causal_jax.analysis.lags import find_lags
from causal_jax.analysis.leaders import rank_leaders
from causal_jax.analysis.messages import Messages
from causal_jax.analysis.pairs import Estimates, complete, estimate
from causal_jax.analysis.rule import find_rule
from causal_jax.analysis.series import discover_series
from causal_jax.analysis.verdict import WITHOUT_EDGES
from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.learn.corpus import Corpus, open_corpus
from causal_jax.learn.folds import Fold, refit, split_folds
from causal_jax.learn.run import Run
from causal_jax.learn.table import concatenate
from causal_jax.model.factored import Factored
from causal_jax.model.model import Model
from causal_jax.model.smooth import HORIZONS, Smooth
from causal_jax.thesis.variants import choose_parts
from causal_jax.training.devices import host_rng, over_seeds
from causal_jax.training.log import Log

LINKED = 0.05  # The q-value below which a pair counts as a link.
_MOST_NUMBERS = 50_000_000  # In all messages.
_BLOCK = 32  # Steps that count as one piece of evidence.
# For each step ahead. No model is exact, so a long recording shows some trace of any pair, and the
# more so where there is time for an influence to pass through a third object.
_NEGLIGIBLE = 0.003
# Where a pair has weights of its own, each half's noise trains the message that the other half
# tests. So the two halves find the same chance likeness, and count it twice.
_COUNTED_TWICE = 2**0.5

Lags = Callable[[np.ndarray], np.ndarray]  # From the effect and cause `[P, 2]` of some links.


@dataclasses.dataclass(frozen=True)
class Network:
    """What `find_network` returns. Intervals are 95%.

    Attributes:
      pairs: a row for each ordered pair of named objects that met, with `cause`, `effect`,
        `influence`, its interval `low` and `high`, `q_value`, `lag` in steps, the `steps` in
        which they met, and the `horizon` in steps over which influence is measured. The rows with
        a `q_value` below 0.05 are the links. `high` is infinite if the verdict allows no test.
      types: the same for each ordered pair of types. Objects without types are of the type "all".
      leaders: a row for each object, from the first `rank` on, with its `name`, its `type`, the
        influence that it has `given` and `received`, its `lead` from -1 (only follows) to 1 (only
        leads), and the interval `low` and `high` of that.
      rule: the learned effect in the user's units, with no rows without data or a link. For
        objects with positions its columns are `cause` and `effect` (types), `kind` (of lasting
        link, or 0), `distance`, `bearing` and `heading` (the middle of each cell; degrees
        anticlockwise from the receiver's heading; NaN where there is no such angle), `steps`, and
        then `change_forward`, `change_left` and so on for each quantity that a step moves.
        For series they are `cause`, `effect`, `value` (of the cause), `steps` and `change` (of the
        effect). Otherwise it is empty.
    """

    pairs: pd.DataFrame
    types: pd.DataFrame
    leaders: pd.DataFrame
    rule: pd.DataFrame

    def to_networkx(self, q_value: float = LINKED) -> nx.DiGraph:
        """Every object, and the pairs below `q_value`, with their columns as attributes."""
        links = self.pairs[self.pairs.q_value < q_value].astype({"lag": float})  # Files take no NA.
        graph = nx.from_pandas_edgelist(links, "cause", "effect", True, nx.DiGraph)
        graph.add_nodes_from(self.leaders.set_index("name").to_dict("index").items())
        return graph


def find_network(
    model: Model,
    data: Trajectories | Sequence[Trajectories],
    key: jax.Array,
    progress: bool = False,
) -> Network:
    """Measures who influences whom over all of `data`.

    A model like `model` is fitted to each half of the data, and tested on the other half.

    Args:
      model: from `discover`. If its verdict rules edges out, no pair gets a link.
      data: the recording, or a sequence of them. Objects with the same name are the same object.
      key: the only source of randomness.
      progress: whether to show a progress bar.
    """
    require(isinstance(model, Model), "the first argument must be a model; see discover")
    config, rng = model.config, host_rng(key)
    require(config, "the model has lost its settings, as it does in jit")
    assert config is not None
    if model.report.get("verdict") in WITHOUT_EDGES:
        model = model.replace(has_edges=False)  # The thesis's variants keep theirs regardless.
    files = [data] if isinstance(data, Trajectories) else data
    corpus = open_corpus(files, config, rng, raw=False, schema=model.schema)
    model, parts = messages.choose_horizon(model, corpus), choose_parts(config, model.parts)
    folds, is_series = split_folds(corpus, rng), bool(model.schema.variables)

    def fit(job: tuple[Fold, np.random.Generator]) -> Model | None:
        if not model.has_edges or not any(mask.any() for mask in job[0].corpus.train):
            return None
        with Log(0 if progress else None) as log:
            log.bar.set_description("Measuring the network", refresh=False)
            run = Run(job[0].corpus, config, parts, job[1], log)
            return _refit_series(run) if is_series else refit(run, model)

    fits = over_seeds(fit, zip(folds, rng.spawn(len(folds)), strict=True))
    tests = [(x, fold.tested) for x, fold in zip(fits, folds, strict=True) if x]
    # Without a test, the messages only tell who met whom.
    bounded = bool(tests) or model.report.get("verdict") == "no_interaction"
    tests = tests or [(model.replace(has_edges=False), corpus.live)]
    count, size = model.count_parents(corpus.crowd), len(model.schema.modelled)
    numbers = count if is_series else size * (count + size + 3)
    read = (
        series_messages.among_series
        if is_series
        else functools.partial(messages.among_objects, candidates=count)
    )
    pieces = [
        piece
        for found, masks in tests
        for piece in read(
            found, corpus, corpus.thinned(masks, _MOST_NUMBERS // numbers // len(tests))
        )
    ]
    found, names = _pool(pieces, model, corpus)
    pairs, types, leaders = _tabulate([*(x for x, _ in tests), model], found, names, rng)
    if not bounded:
        pairs, types = (x.assign(high=np.inf) for x in (pairs, types))
    elif not model.has_edges:
        missable = model.report["evidence"].get("missable_influence", 0)
        pairs, types = (x.assign(high=x.high.clip(lower=missable)) for x in (pairs, types))
    # A model has some faint rule for any pair, and a picture of it would look like a finding.
    links = (pairs if is_series else types).query("q_value < @LINKED")
    rule = find_rule(model.replace(has_edges=not links.empty), corpus)
    ends = ["cause", "effect"]
    rule = rule[rule.set_index(ends).index.isin(links.set_index(ends).index)]
    return Network(pairs, types, leaders, rule.reset_index(drop=True))


def _refit_series(run: Run) -> Model | None:
    """Its parents are chosen afresh too. Those of the whole data would flatter themselves."""
    if not any(mask.any() for mask in run.corpus.held_out):
        return None
    found = discover_series(run)
    return found.model.replace(report=found.details)


def _pool(parts: list[Messages], model: Model, corpus: Corpus) -> tuple[Messages, np.ndarray]:
    """All rows, with ids that index the names."""
    require(parts, "too little data: no object is seen for long enough to measure its influence")
    width = max(part.values.shape[1] for part in parts)

    def widened(x: np.ndarray, size: int, fill: int) -> np.ndarray:
        spare = [(0, 0), (0, size - x.shape[1]), *[(0, 0)] * (x.ndim - 2)]
        return np.pad(x, spare, constant_values=fill)

    found = concatenate(
        [
            x._replace(
                ids=widened(x.ids, 1 + width, NOBODY),
                types=widened(x.types, 1 + width, NOBODY),
                values=widened(x.values, width, 0),
            )
            for x in parts
        ]
    )
    if model.schema.variables:
        return found, np.array(model.schema.series, object)
    known: dict[str, int] = {}
    for file, data in enumerate(corpus.files):
        rows = found.frames[:, 0] == file
        ids = found.ids[rows]
        used, index = np.unique(ids[ids != NOBODY]), np.full(ids.max(initial=0) + 2, NOBODY)
        own = pd.Series(
            [data.object_names[i] if data.object_names else str(i) for i in used], dtype=object
        )
        twin = own.groupby(own).cumcount()  # Two objects of one file are two, whatever their names.
        own = own.where(twin == 0, own + " (" + (twin + 1).astype(str) + ")")
        index[used] = [known.setdefault(name, len(known)) for name in own]
        found.ids[rows] = index[ids]
    return found, np.array(list(known), object)


def _tabulate(
    models: Sequence[Model], found: Messages, names: np.ndarray, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The pairs, the types and the leaders. The last of the `models` is of the whole data."""
    causes, schema = models[-1].causes, models[-1].schema
    file, episode, step = found.frames.T.astype(np.int64)
    time = (file * (episode.max() + 1) + episode) * (step.max() // _BLOCK + 2) * _BLOCK + step
    blocks = np.unique(time // _BLOCK, return_inverse=True)[1]
    ahead = HORIZONS[int(np.argmax(causes.scales.reported))] if isinstance(causes, Smooth) else 1
    least, doubt = _NEGLIGIBLE * ahead, _COUNTED_TWICE if isinstance(causes, Factored) else 1.0
    objects = estimate(found, found.ids, blocks, least, doubt)
    types = estimate(found, found.types, blocks, least, _COUNTED_TWICE)
    lags: list[Lags] = [lambda links: np.ones(len(links))] * 2
    if isinstance(causes, Smooth):
        lags = [functools.partial(find_lags, found, x, time) for x in (found.ids, found.types)]
    if schema.variables:
        objects = complete(objects, np.bincount(found.ids[:, 0], minlength=len(names)))
        known = {k: v for x in models for k, v in series_messages.list_lags(x).items()}
        lags = [
            lambda links: np.array([known.get((i, j), np.nan) for j, i in links.tolist()]),
            lambda links: np.full(len(links), np.nan),
        ]
    kinds = messages.name_types(schema)
    steps = np.zeros((len(names), len(kinds)), int)
    np.add.at(steps, (found.ids[:, 0], found.types[:, 0]), 1)
    leaders = rank_leaders(objects, names, kinds[steps.argmax(1)], steps.sum(1), rng)
    return (
        _list_pairs(objects, names, lags[0], ahead),
        _list_pairs(types, kinds, lags[1], ahead),
        leaders,
    )


def _list_pairs(found: Estimates, names: np.ndarray, lags: Lags, horizon: int) -> pd.DataFrame:
    q_value, size = stats.false_discovery_control(found.p_value), found.influence.clip(0)
    linked, lag = q_value < LINKED, np.full(len(size), np.nan)
    lag[linked] = lags(np.column_stack([found.effect, found.cause])[linked])
    columns = {
        "cause": names[found.cause],
        "effect": names[found.effect],
        "influence": size,
        "low": (size - found.margin).clip(0),
        "high": abs(found.influence) + found.margin,  # It may do the opposite of the rule.
        "q_value": q_value,
        "lag": pd.array(lag, "Int64"),
        "steps": found.steps,
        "horizon": horizon,
    }
    return pd.DataFrame(columns).iloc[np.lexsort((-size, q_value))].reset_index(drop=True)
