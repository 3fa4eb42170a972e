"""The main job: from trajectories to a model and its report."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tqdm.auto

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.local import evaluation, support, verdict
from causal_jax.local.config import DiscoverConfig
from causal_jax.local.corpus import Corpus, open_corpus
from causal_jax.local.encoding import Encoding, fit_encoding
from causal_jax.local.forecast import Forecaster
from causal_jax.local.learner import Learner, Parts, count_chunks
from causal_jax.local.model import Model, Outlook
from causal_jax.local.pool import Pool
from causal_jax.local.rewards import fit_rewards
from causal_jax.local.schema import Scenes
from causal_jax.training.loop import CHUNK, Metrics

_FIRST_CANDIDATES = 20
_MOST_CANDIDATES_FOR_CHAINS = 8
_CHAIN_TRIAL_OBJECTS = 60_000


def discover(
    data: Trajectories | Sequence[Trajectories],
    key: jax.Array,
    config: DiscoverConfig | None = None,
    *,
    parts: Parts | None = None,
    progress: bool = False,
) -> Model:
    """Learns who acts on whom at every step, and a world model that obeys that graph.

    Args:
      data: trajectories, or a sequence of them such as a folder of files. Any true graphs in them
        are used only to score the finished model.
      key: the only source of randomness.
      config: settings. The defaults are meant for any data.
      parts: networks, objective, sampler and schedule in place of the defaults.
      progress: whether to show a progress bar.

    Returns:
      The model. Its `report` holds the figures on held-out data, and the verdict.
    """
    start = time.perf_counter()
    config, parts = config or DiscoverConfig(), parts or Parts()
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    corpus = open_corpus([data] if isinstance(data, Trajectories) else data, config, rng)
    chunks = count_chunks(config, corpus.objects)
    with tqdm.auto.tqdm(
        total=sum(chunks) * CHUNK, unit=" updates", disable=not progress, leave=False
    ) as bar:
        model, rival = _train(corpus, config, parts, rng, bar)
        bar.set_description("testing on held-out data")
        model = _choose_chains(model, corpus)
        report = _report(model, rival, corpus, rng)
    return model.replace(report={**report, "seconds": round(time.perf_counter() - start, 1)})


def _train(
    corpus: Corpus, config: DiscoverConfig, parts: Parts, rng: np.random.Generator, bar: Any
) -> tuple[Model, Forecaster]:
    """The model, and its rival without edges."""
    bar.set_description("training")
    schema, history = corpus.schema, list[Metrics]()
    first = config.candidates or (_FIRST_CANDIDATES if schema.layout.position else corpus.crowd)
    scenes, rewards = corpus.sample(min(first, corpus.crowd - 1), rng)
    require(scenes.usable.any(), "too little data: no object is seen in enough frames in a row")
    spacing = _spacing(scenes, schema.layout.position)
    encoding = fit_encoding(scenes.seen, scenes.change, scenes.usable, spacing, schema.layout)
    limits, frame = support.ranges(scenes.seen), scenes.frame
    pool = Pool.encode(scenes, encoding, encoding.extent)
    del scenes
    needs_more = False

    def widen(candidates: int) -> Pool:
        nonlocal needs_more
        needs_more, candidates = True, min(candidates, corpus.crowd - 1)
        if candidates <= pool.candidates:
            return pool
        return Pool.encode(corpus.sample(candidates, rng)[0], encoding, encoding.extent)

    def report(metrics: Metrics) -> None:
        history.append(metrics)
        bar.update(CHUNK)

    networks = parts.networks(encoding.shape, config.width)
    learner = Learner(parts, config, networks, count_chunks(config, corpus.objects), rng, report)
    state, trained_on = learner.fit(pool, widen)
    curves = {name: [metrics[name] for metrics in history] for name in history[0]}
    rival = Forecaster(learner.networks, learner.fit_without_edges(state, trained_on))
    reward_model = None
    if rewards is not None:
        inputs = pool.reward_inputs(encoding.shape.axes, pool.change)
        reward_model = fit_rewards(inputs, frame, rewards, config.updates // 3, rng)
    model = Model(
        config=config,
        schema=schema,
        encoding=encoding,
        support=support.Support(
            limits=limits,
            closest=float(np.quantile(spacing, 0.01)) if len(spacing) else 0.0,
            reach=_reach(trained_on, encoding),
            inset=None if corpus.corners is None else encoding.extent - corpus.corners,
        ),
        params=state.params,
        # If even the farthest object mattered, so may further ones in a larger crowd.
        candidates=max(trained_on.candidates, _FIRST_CANDIDATES * needs_more),
        reward_model=reward_model,
        curves=curves,
        parts=parts,
    )
    return model, rival


def _spacing(scenes: Scenes, position: tuple[int, ...]) -> np.ndarray:
    """The distance from each object that has a neighbour to the nearest one."""
    points, nearest = scenes.seen.state[:, position], scenes.senders[:, 0]
    return np.linalg.norm(points - points[nearest], axis=1)[nearest != NOBODY]


def _reach(pool: Pool, encoding: Encoding) -> float:
    return 1.1 * encoding.length * float(pool.distances(encoding.shape.axes).max())


def _choose_chains(model: Model, corpus: Corpus) -> Model:
    """Follows chains within a step if that predicts the training data clearly better."""
    trained = min(model.candidates, corpus.crowd - 1)
    if not model.schema.layout.velocity or trained > _MOST_CANDIDATES_FOR_CHAINS:
        return model
    file = int(np.argmax([train.sum() for train in corpus.train]))
    data, train = corpus.files[file], corpus.train[file]
    first = np.cumsum(train).reshape(train.shape) <= max(1, _CHAIN_TRIAL_OBJECTS // corpus.crowd)

    def error(candidate: Model) -> float:
        outlooks = candidate.outlooks(data, train & first, extrapolate=True)
        return sum(np.square((o.change - o.pool.change)[o.pool.usable]).sum() for o in outlooks)

    chained = model.replace(
        chains=True, candidates=min(model.candidates, _MOST_CANDIDATES_FOR_CHAINS)
    )
    return chained if error(chained) < 0.95 * error(model) else model


def _report(
    model: Model, rival: Forecaster, corpus: Corpus, rng: np.random.Generator
) -> dict[str, Any]:
    pairwise = dataclasses.replace(model.forecaster, units=None)
    residuals, tested = [], []

    def outlooks(data: Trajectories, frames: np.ndarray) -> Iterator[Outlook]:
        tested.append(int(frames.sum()))
        for outlook in model.outlooks(data, frames, extrapolate=True):
            drivers = model.encoding.drivers(outlook.pool.objects)
            residuals.append(
                verdict.residuals(outlook, pairwise, rival, model.candidates, drivers, rng)
            )
            yield outlook

    tests = corpus.tests(model.candidates)
    figures = evaluation.summarise(model, ((d, frames, outlooks(d, frames)) for d, frames in tests))
    trained = sum(int(train.sum()) for train in corpus.train)
    return {
        **verdict.judge(residuals, trained),
        **figures,
        "candidates": model.candidates,
        "chains": model.chains,
        "train_transitions": trained,
        "held_out_transitions": sum(tested),
        "held_out": _spans(corpus.held_out),
    }


def _spans(masks: list[np.ndarray]) -> list[list[int]]:
    """[episode, first step, step after the last] of each held-out stretch, across all files."""
    rows = (row for mask in masks for row in mask)
    return [
        [episode, *span]
        for episode, row in enumerate(rows)
        for span in np.flatnonzero(np.diff(row, prepend=False, append=False))
        .reshape(-1, 2)
        .tolist()
    ]
