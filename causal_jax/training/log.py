"""The record of a run: its metrics, its progress bar, and where it resumes."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
import tqdm.auto

from causal_jax.data.errors import require
from causal_jax.training.checkpoints import Stage, Store
from causal_jax.training.devices import stop_if_abandoned

CHUNK = 50  # Updates in one compiled scan.

Metrics = dict[str, Any]


@dataclasses.dataclass
class Log:
    """A run is a fixed sequence of stages, each one call of `Trainer.run`.

    What the host does between them follows from the seed and the stages' results. So a run resumes
    by starting over, and taking from `store` every chunk that was finished.

    Attributes:
      total: the chunks known to come, for a progress bar. None shows none.
      store: where checkpoints go.
    """

    total: int | None = None
    store: Store | None = None
    stages: list[Stage] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self._saved = self.store.restore() if self.store else []
        hidden = self.total is None or jax.process_index() > 0
        self.bar = tqdm.auto.tqdm(
            total=(self.total or 0) * CHUNK, unit=" updates", disable=hidden, leave=False
        )

    def expect(self, chunks: int) -> None:
        """Lengthens the progress bar."""
        self.bar.total += chunks * CHUNK

    def begin(self, state: Any) -> tuple[Any, int]:
        """Opens the next stage, and returns the state to go on from and the chunks behind it."""
        leaves, structure = jax.tree.flatten(state)
        stage = self._saved.pop(0) if self._saved else Stage(leaves, [])
        # A carry that has changed its layout since the checkpoint starts afresh. It comes last.
        pairs = zip(stage.leaves, leaves, strict=False)
        kept = list(itertools.takewhile(lambda pair: np.shape(pair[0]) == np.shape(pair[1]), pairs))
        require(
            len(kept) >= len(jax.tree.leaves((state.params, state.optimizer))),
            "the checkpoint holds the weights of other networks; delete it to start afresh",
        )
        stage = stage._replace(leaves=[saved for saved, _ in kept] + leaves[len(kept) :])
        self.stages.append(stage)
        self.bar.update(CHUNK * len(stage.history))
        return jax.tree.unflatten(structure, stage.leaves), len(stage.history)

    def record(self, state: Any, metrics: Metrics) -> None:
        self.stages[-1] = Stage(jax.tree.leaves(state), [*self.stages[-1].history, metrics])
        self.bar.update(CHUNK)
        if self.store:
            self.store.save_if_due(self.stages)
        stop_if_abandoned()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.bar.close()
        if self.store:
            self.store.wait()


def curves(stages: Sequence[Stage]) -> dict[str, list[float]]:
    """Each metric, once for every chunk."""
    history = [metrics for stage in stages for metrics in stage.history]
    return {name: [metrics[name] for metrics in history] for name in history[0]}
