"""The main job: from trajectories to a model and its report."""

import dataclasses
import functools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.local import evaluation, support, verdict
from causal_jax.local.config import DiscoverConfig
from causal_jax.local.corpus import Corpus, open_corpus
from causal_jax.local.encoding import Encoding, fit_encoding, fit_steering
from causal_jax.local.forecast import Forecaster
from causal_jax.local.learner import FEWEST_CANDIDATES, Learner, count_chunks
from causal_jax.local.model import CHAIN_CANDIDATES, Model, Outlook
from causal_jax.local.parts import Parts
from causal_jax.local.pool import Pool
from causal_jax.local.rewards import fit_rewards
from causal_jax.local.schema import Scenes
from causal_jax.local.variants import choose_parts
from causal_jax.training.checkpoints import Checkpoints, open_store
from causal_jax.training.devices import host_rng, meanwhile
from causal_jax.training.log import CHUNK, Log

_FIRST_CANDIDATES = 20
_MOST_CANDIDATES_FOR_CHAINS = 8
_CHAIN_TRIAL_OBJECTS = 60_000
_CLEAR_OF_WALLS = 3  # In typical displacements.


def discover(
    data: Trajectories | Sequence[Trajectories],
    key: jax.Array,
    config: DiscoverConfig | None = None,
    *,
    parts: Parts | None = None,
    progress: bool = False,
    checkpoints: PathLike | Checkpoints | None = None,
    observe: Callable[[Model], None] | None = None,
) -> Model:
    """Learns who acts on whom at every step, and a world model that obeys that graph.

    Args:
      data: trajectories, or a sequence of them such as a folder of files. Any true graphs in them
        are used only to score the finished model.
      key: the only source of randomness.
      config: settings. The defaults are meant for any data.
      parts: networks, objective, sampler and schedule in place of the config's variant.
      progress: whether to show a progress bar.
      checkpoints: a folder in which the run saves itself. The same call resumes from it.
      observe: called with the model so far, after every 50 updates.

    Returns:
      The model. Its `report` holds the figures on held-out data, and the verdict.
    """
    start = time.perf_counter()
    config = config or DiscoverConfig()
    own_parts = re.sub(" at 0x\\w+", "", repr(parts))  # Code has no value, but it has names.
    parts, rng = parts or choose_parts(config), host_rng(key)
    corpus = open_corpus([data] if isinstance(data, Trajectories) else data, config, parts, rng)
    total = sum(count_chunks(config, corpus.objects)) if progress else None
    with Log(total, open_store(checkpoints, key, config, corpus.digest, parts=own_parts)) as log:
        model, rival = _train(corpus, config, parts, rng, log, observe)
        log.bar.set_description("testing on held-out data")
        model = _choose_chains(model, corpus)
        report = _report(model, rival, corpus, rng)
    return model.replace(report={**report, "seconds": round(time.perf_counter() - start, 1)})


def _train(
    corpus: Corpus,
    config: DiscoverConfig,
    parts: Parts,
    rng: np.random.Generator,
    log: Log,
    observe: Callable[[Model], None] | None,
) -> tuple[Model, Forecaster]:
    """The model, and its rival without edges."""
    log.bar.set_description("training")
    schema = corpus.schema
    first = config.candidates or (_FIRST_CANDIDATES if schema.layout.position else corpus.crowd)
    first = corpus.crowd - 1 if parts.whole_frames else min(first, corpus.crowd - 1)
    scenes, rewards = corpus.sample(first, rng)
    require(scenes.usable.any(), "too little data: no object is seen in enough frames in a row")
    spacing = _spacing(scenes, schema.layout.position)
    encoding = fit_encoding(scenes.seen, scenes.change, scenes.usable, spacing, schema.layout)
    encoding = fit_steering(
        encoding, scenes.seen, scenes.change, scenes.usable, len(schema.type_names)
    )
    if not parts.standardise:
        encoding = encoding.unscaled(schema.tracker.dt)
    known = support.Support(
        limits=support.ranges(scenes.seen),
        closest=float(np.quantile(spacing, 0.01)) if len(spacing) else 0.0,
        reach=np.inf,
        inset=None if corpus.corners is None else encoding.extent - corpus.corners,
    )
    model = Model(config, schema, encoding, known, params={}, candidates=first, parts=parts)
    frame, pool = scenes.frame, Pool.encode(scenes, encoding, encoding.extent)
    del scenes
    needs_more = False

    def widen(candidates: int) -> Pool:
        nonlocal needs_more
        needs_more, candidates = True, min(candidates, corpus.crowd - 1)
        if candidates <= pool.candidates:
            return pool
        return Pool.encode(corpus.sample(candidates, rng)[0], encoding, encoding.extent)

    learner = Learner(parts, config, model.networks, count_chunks(config, corpus.objects), rng, log)
    if observe:
        log.observe = lambda state: observe(
            model.replace(params=jax.device_get(state.params), candidates=learner.candidates)
        )
    with meanwhile(*_rehearsals(model, learner, pool)):
        state, trained_on, curves = learner.fit(pool, widen)
    log.observe = None
    rival = Forecaster(model.networks, learner.fit_without_edges(state, trained_on))
    reward_model = None
    if rewards is not None:
        inputs, updates = encoding.reward_inputs(pool.objects, pool.change), config.updates // 3
        log.bar.total += max(1, updates // CHUNK) * CHUNK
        reward_model = fit_rewards(inputs, frame, rewards, updates, rng, log)
    trained = model.replace(
        support=dataclasses.replace(known, reach=_reach(trained_on, encoding)),
        params=learner.settle(state.params, trained_on),
        # If even the farthest object mattered, so may further ones in a larger crowd.
        candidates=max(trained_on.candidates, _FIRST_CANDIDATES * needs_more),
        reward_model=reward_model,
        curves=curves,
    )
    return trained, rival


def _rehearsals(model: Model, learner: Learner, pool: Pool) -> Sequence[Callable[[], Any]]:
    """Jobs that compile what the later phases need if the candidates are cut to the fewest.

    They mostly are, and compilation takes as long as training.
    """
    if model.parts != Parts() or model.config.candidates or not model.schema.layout.position:
        return []
    few, rows = min(FEWEST_CANDIDATES, pool.candidates), np.arange(1)
    narrow = pool.with_senders(pool.senders[:, :few])
    params = functools.cache(lambda: learner.rehearse(narrow))

    def forecast(chains: bool) -> None:
        shown = pool.with_senders(pool.senders[:, : few + chains * CHAIN_CANDIDATES])
        model.replace(params=params(), chains=chains).forecaster(shown, rows, direct=few)

    kinds = (False, True) if model.schema.layout.velocity else (False,)
    return [functools.partial(forecast, chains) for chains in kinds] * (few < pool.candidates)


def _spacing(scenes: Scenes, position: tuple[int, ...]) -> np.ndarray:
    """The distance from each object that has a neighbour to the nearest one."""
    points, nearest = scenes.seen.state[:, position], scenes.senders[:, 0]
    return np.linalg.norm(points - points[nearest], axis=1)[nearest != NOBODY]


def _reach(pool: Pool, encoding: Encoding) -> float:
    return 1.1 * encoding.length * float(pool.distances(encoding.shape.axes).max())


def _choose_chains(model: Model, corpus: Corpus) -> Model:
    """Follows chains within a step if that predicts the training data clearly better."""
    trained = min(model.candidates, corpus.crowd - 1)
    possible = model.parts.chains and model.schema.layout.velocity
    if not possible or trained > _MOST_CANDIDATES_FOR_CHAINS:
        return model
    file = int(np.argmax([train.sum() for train in corpus.train]))
    data, train = corpus.files[file], corpus.train[file]
    first = np.cumsum(train).reshape(train.shape) <= max(1, _CHAIN_TRIAL_OBJECTS // corpus.crowd)

    def errors(candidate: Model) -> np.ndarray:
        """In all, and away from walls. A second look at walls may help where no chains are."""
        sums, axes = np.zeros(2), model.encoding.shape.axes
        for view in candidate.outlooks(data, train & first, extrapolate=True):
            squares = np.square(view.change - view.pool.change).sum(1) * view.pool.usable
            gaps = view.pool.objects[:, 4 * axes : 5 * axes]
            sums += squares.sum(), squares[gaps.min(1) > _CLEAR_OF_WALLS].sum()
        return sums

    chained = model.replace(
        chains=True, candidates=min(model.candidates, _MOST_CANDIDATES_FOR_CHAINS)
    )
    (total, clear), (_, clear_with_chains) = errors(model), errors(chained)
    return chained if clear - clear_with_chains > 0.05 * total else model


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
