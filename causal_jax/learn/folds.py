"""Cross-fitting: for each part of the data, a model like a given one that never saw that part."""

import dataclasses
from typing import NamedTuple

import numpy as np

from causal_jax.learn import linked
from causal_jax.learn.corpus import Corpus
from causal_jax.learn.run import Run
from causal_jax.learn.smooth import refit_smooth
from causal_jax.model.gated import Gated
from causal_jax.model.model import Model
from causal_jax.model.smooth import Smooth

_FOLDS = 2
_PIECES, _SHORTEST, _LONGEST = 16, 16, 400  # The wanted number, and their limits in steps.
_EVERY = 7  # One block in so many is kept for the choices.
_UPDATES = 0.5  # Of the first fit, which also had to make the choices.


class Fold(NamedTuple):
    """`corpus` trains and chooses on none of the steps of `tested`, a mask `[E, T]` by file."""

    corpus: Corpus
    tested: list[np.ndarray]


def split_folds(corpus: Corpus, rng: np.random.Generator) -> list[Fold]:
    """Deals out whole episodes, or pieces of long ones."""
    size = np.clip(sum(live.sum() for live in corpus.live) // _PIECES, _SHORTEST, _LONGEST)
    pieces, total = [], 0
    for live in corpus.live:
        lengths = live.sum(1, keepdims=True)
        counts = -(-lengths // size)
        within = (live.cumsum(1) - 1).clip(0) * counts // lengths.clip(1)
        pieces.append(np.where(live, total + counts.cumsum(0) - counts + within, -1))
        total += int(counts.sum())
    # Neighbouring pieces go to different folds, so that each fold spans the recording.
    dealt = rng.permuted(np.tile(np.arange(_FOLDS), (total // _FOLDS + 1, 1)), axis=1).ravel()

    def fold(index: int) -> Fold:
        tested = [(piece >= 0) & (dealt[piece] == index) for piece in pieces]
        train = [live & ~mine for live, mine in zip(corpus.live, tested, strict=True)]
        held_out = tested
        if corpus.schema.variables:  # Series make choices on their held-out steps.
            block = np.clip(size // _EVERY, 1, 50)
            held_out = [x & (x.cumsum().reshape(x.shape) // block % _EVERY == 0) for x in train]
            train = [x & ~kept for x, kept in zip(train, held_out, strict=True)]
        objects = corpus.objects * (_FOLDS - 1) // _FOLDS
        rest = dataclasses.replace(corpus, train=train, held_out=held_out, objects=objects)
        return Fold(rest, tested)

    return [fold(index) for index in range(_FOLDS)]


def refit(run: Run, model: Model) -> Model | None:
    """A model of objects with the choices of `model`, and weights from the data of `run` alone."""
    causes = model.causes
    updates = max(1, round(_UPDATES * run.config.updates))
    run = dataclasses.replace(run, config=dataclasses.replace(run.config, updates=updates))
    if isinstance(causes, Smooth):
        return refit_smooth(run, model)
    if isinstance(causes, Gated):
        config = dataclasses.replace(run.config, candidates=causes.candidates)
        found = run.parts.learner.fit_causes(dataclasses.replace(run, config=config))
        assert isinstance(found.causes, Gated)
        contact = causes.contact and causes.contact * model.encoding.length / found.encoding.length
        return found.replace(causes=found.causes.replace(contact=contact))
    data = linked.read_stretches(run)
    return data and linked.fit_links(run, data, linked.try_links(run, data))
