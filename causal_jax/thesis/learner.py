"""The plain training of the thesis and of the baselines: one stage, with nothing chosen."""

import dataclasses
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

from causal_jax.data.errors import require
from causal_jax.learn import sampling
from causal_jax.learn.gated import Learner, Loss, apart, count_chunks, progress
from causal_jax.learn.objectives import Metrics, Update
from causal_jax.learn.run import Run
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Encoding, Shape
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.model import Model
from causal_jax.thesis import buffer
from causal_jax.thesis.networks import Messages
from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Params
from causal_jax.training.log import CHUNK
from causal_jax.training.loop import Trainer, TrainState

_MOST_OBJECTS = 64
_PAIRS_FOR_STATISTICS = 200_000


@dataclasses.dataclass(frozen=True)
class OneStage(Learner):
    """Keeps its candidates and its priorities throughout."""

    selects: bool = False

    def count_stages(self) -> int:
        return 1

    def train(self, run: Run, model: Model, table: Table) -> tuple[TrainState, Table, int]:
        assert isinstance(model.causes, Gated)
        networks, done = model.causes.networks, progress(sum(count_chunks(run)[:-1]))
        state, priority = self.start(run, networks, table), sampling.surprise(table)
        state = self.stage(
            run, networks, state, table, priority, done, run.parts.schedule(done), model
        )
        return state, table, table.candidates


@dataclasses.dataclass(frozen=True)
class WholeFrames(OneStage):
    """Trains on whole frames of one fixed set of objects, and records g's gradients.

    Attributes:
      standardise: whether the networks work in scaled units, on what a linear fit leaves.
      replay: keeps badly predicted frames, and trains on them again.
    """

    standardise: bool = False
    replay: buffer.ErrorBuffer | None = None

    raw = True

    def first_candidates(self, run: Run) -> int:
        count = run.corpus.crowd
        require(
            count <= _MOST_OBJECTS,
            f"this variant takes at most {_MOST_OBJECTS} objects, not {count}",
        )
        return count - 1

    def restrict(self, run: Run) -> Callable[..., np.ndarray]:
        return run.parts.networks(Shape(0, 0, 0, 0), 0).restrict

    def rescale(self, run: Run, encoding: Encoding) -> Encoding:
        if self.standardise:
            return encoding
        return encoding.replace(
            length=1.0,
            stride=run.corpus.schema.filter.dt or 1.0,
            centre=np.zeros_like(encoding.centre),
            spread=np.ones_like(encoding.spread),
            linear=np.zeros_like(encoding.linear),
            scale=np.ones_like(encoding.scale),
            steering=None,
        )

    def trainer(self, run: Run, networks: Networks) -> Trainer:
        loss = _ReplayLoss(run.parts.objective, networks)
        return Trainer(loss, apart(run.parts.optimizer), _gradient_norms)

    def start(self, run: Run, networks: Networks, table: Table) -> TrainState:
        state = super().start(run, networks, table)
        if self.replay is None:
            return state
        kept = self.replay.init(table.batch(np.zeros(1, int)))
        if self.replay.prebuilt:
            done, priority = progress(sum(count_chunks(run)[:-1])), sampling.surprise(table)
            run.log.expect(len(done))
            first = dataclasses.replace(state, carry=kept._replace(rate=np.float32(0)))
            filled = self.stage(run, networks, first, table, priority, done, np.ones_like(done))
            state, kept = super().start(run, networks, table), filled.carry._replace(rate=kept.rate)
        return dataclasses.replace(state, carry=kept)

    def train(self, run: Run, model: Model, table: Table) -> tuple[TrainState, Table, int]:
        state, table, candidates = super().train(run, model, table)
        kept = state.carry and state.carry._replace(rate=np.float32(0))  # The rival has no edges.
        return dataclasses.replace(state, carry=kept), table, candidates

    def draws(
        self, run: Run, table: Table, priority: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        count, size = table.crowd, round_batch(run.config.batch_size / table.crowd)
        for frames, weight in run.parts.sampler(priority.reshape(-1, count).min(1), size, run.rng):
            rows = count * frames[..., None] + np.arange(count)
            yield rows.reshape(CHUNK, -1), weight.repeat(count, 1)

    def finish(self, networks: Networks, params: Params, table: Table) -> Params:
        assert isinstance(networks, Messages)
        rows = np.linspace(
            0, len(table.usable) - 1, _PAIRS_FOR_STATISTICS // table.candidates, dtype=int
        )
        return jax.device_get(jax.jit(networks.with_statistics)(params, table.batch(rows)))


@dataclasses.dataclass(frozen=True)
class GivenGraph(WholeFrames):
    """The one learner that sees the truth."""

    sees_truth = True


@dataclasses.dataclass(frozen=True)
class _ReplayLoss(Loss):
    def __call__(
        self, params: Params, kept: buffer.Kept | None, update: Update
    ) -> tuple[jax.Array, tuple]:
        if kept is None:
            return super().__call__(params, kept, update)
        uniform = jax.nn.sigmoid(update.noise[-2:, :: len(update.batch.places)])
        batch, new = buffer.replay(kept, update.batch, uniform)
        value, metrics = self.objective(self.networks, params, update._replace(batch=batch))
        losses = jnp.mean(metrics["dynamics_loss"].reshape(len(new), -1), 1)
        kept = buffer.keep_bad(kept, batch, losses, new)
        return value, (kept, {name: x.mean() for name, x in {**metrics, "new_share": new}.items()})


def _gradient_norms(grads: Params) -> Metrics:
    return {
        f"g_gradient_{path[-2].key}": optax.tree.norm(grad)
        for path, grad in jax.tree.leaves_with_path(grads["graph"])
        if path[-1].key == "kernel"
    }
