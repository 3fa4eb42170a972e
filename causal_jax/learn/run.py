"""What every learner is given, and what it gives back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from causal_jax.learn.config import DiscoverConfig
from causal_jax.learn.corpus import Corpus
from causal_jax.model.gated import Gated
from causal_jax.model.model import Model
from causal_jax.model.smooth import Smooth
from causal_jax.training.log import Log

if TYPE_CHECKING:
    from causal_jax.learn.parts import Parts


@dataclasses.dataclass(frozen=True)
class Run:
    """One call of `discover`. `observe` is called with the model so far.

    If it `keeps_weights` from elsewhere, the networks' inputs must stay as they were.
    """

    corpus: Corpus
    config: DiscoverConfig
    parts: Parts
    rng: np.random.Generator
    log: Log
    observe: Callable[[Model], None] | None = None
    keeps_weights: bool = False


class Fit(NamedTuple):
    """A trained model, and its rival: the same networks, trained with no edges.

    `partnered` is None, or a fit in which only partners act, and which validates better.
    """

    model: Model
    alone: Gated | Smooth
    partnered: Fit | None = None
