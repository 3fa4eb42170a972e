"""A quiz agent: training it, stepping it by hand, and keeping it on disk."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.records import read_record, write_record
from causal_jax.meta import objectives
from causal_jax.meta.config import AgentConfig
from causal_jax.meta.episodes import Player
from causal_jax.meta.models import RandomModels, Sampler, require_both_splits
from causal_jax.meta.networks import Lstm, Network, PairNetwork
from causal_jax.meta.quiz import INTERVENING, Observation, Quiz
from causal_jax.training.checkpoints import Checkpoints, open_store
from causal_jax.training.devices import host_rng, round_batch
from causal_jax.training.identity import fingerprint
from causal_jax.training.layers import draw_params
from causal_jax.training.log import CHUNK, Log, curves
from causal_jax.training.loop import Trainer
from causal_jax.training.optimizers import ADAM, trapezoid

FORMAT_VERSION = 1
FILE_NAME = "agent.npz"


class _Architecture(NamedTuple):
    network: type[Network]
    width: int
    objective: Callable[..., objectives.Loss]
    patience: int  # A multiple of the default episodes, for about the same time.


_ARCHITECTURES = {
    "pairs": _Architecture(PairNetwork, 32, objectives.paired_values, patience=1),
    "lstm": _Architecture(Lstm, 192, objectives.actor_critic, patience=2),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Agent:
    """A trained agent.

    Attributes:
      config: its settings.
      num_visible: V, the visible nodes of the models that it was trained on.
      params: its weights.
      curves: each training metric, once for every 50 updates.
    """

    config: AgentConfig
    num_visible: int
    params: dict
    curves: dict

    @property
    def player(self) -> Player:
        network, width, *_ = _ARCHITECTURES[self.config.architecture]
        kind = self.config.kind
        built = network(self.num_visible, self.config.width or width, kind.mode in INTERVENING)
        return Player(built, kind.active)

    def quiz(self, models: Sampler | None = None) -> Quiz:
        """The quiz that it takes, on `models` or the paper's."""
        models, kind = models or RandomModels(num_nodes=self.num_visible + 1), self.config.kind
        quiz = Quiz(
            kind.mode, self.config.info_steps or kind.info_steps or self.num_visible, models
        )
        require(
            quiz.num_visible == self.num_visible,
            f"the agent knows {self.num_visible} visible nodes, not {quiz.num_visible}",
        )
        return quiz

    def act(self, key: jax.Array, memory: Any, observation: Observation) -> tuple[jax.Array, Any]:
        """Its best action and its new memory, which is None at the start of an episode."""
        memory = self.player.network.start(1) if memory is None else memory
        return _act(self.player, self.params, key, memory, observation)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        write_record(Path(folder) / FILE_NAME, self, FORMAT_VERSION, overwrite)

    @classmethod
    def load(cls, folder: PathLike) -> "Agent":
        return read_record(Path(folder) / FILE_NAME, cls, FORMAT_VERSION, "agent")


def train(
    key: jax.Array,
    config: AgentConfig | None = None,
    models: Sampler | None = None,
    *,
    progress: bool = False,
    checkpoints: PathLike | Checkpoints | None = None,
) -> Agent:
    """Trains an agent from reward alone, on the nine tenths of `models` that are not held out.

    `models` draws an `SCM` from a key, with node 0 as its hidden root. The default is the paper's.
    With a folder for `checkpoints`, the run saves itself there, and the same call resumes it.
    """
    config, models = config or AgentConfig(), models or RandomModels()
    size = Quiz(models=models).num_visible
    untrained = Agent(config, size, params={}, curves={})
    player, quiz = untrained.player, untrained.quiz(models)
    if not isinstance(models, RandomModels):
        require_both_splits(models)
    architecture = _ARCHITECTURES[config.architecture]
    loss = _Loss(architecture.objective, player, quiz)
    trainer, batch = Trainer(loss, ADAM), round_batch(config.batch_size)
    episodes = config.episodes or config.kind.episodes * architecture.patience * max(1, size / 4)
    chunks = max(1, round(episodes / (batch * CHUNK)))
    rng = host_rng(key)

    def chunk(index: int) -> tuple[tuple, np.ndarray]:
        done = (index * CHUNK + np.arange(1, CHUNK + 1, dtype=np.float32)) / (chunks * CHUNK + 1)
        seeds = rng.integers(2**32, size=(CHUNK, 4, batch), dtype=np.uint32)
        return (seeds, np.tile(1 - done[:, None], batch)), config.learning_rate * trapezoid(done)

    def shapes() -> Any:
        observation = quiz.init(jax.random.key(0))[1]
        return player.network.init(
            jax.random.key(0), jax.tree.map(lambda x: x[..., None], observation)
        )

    store = None
    if checkpoints is not None:
        code = "" if type(models) is RandomModels else fingerprint(models)
        store = open_store(checkpoints, key, config, _digest(models), models=code)
    with Log(chunks if progress else None, store) as log:
        state = trainer.init(draw_params(jax.eval_shape(shapes), rng))
        state = trainer.run(state, map(chunk, range(chunks)), log)
    return Agent(config, size, state.params, curves(log.stages))


def _digest(models: Sampler) -> str:
    """Tells one distribution of models from another: by its settings, or by some samples."""
    if isinstance(models, RandomModels):
        return repr(models)
    keys = jax.random.split(jax.random.key(0), 64)
    samples = jax.jit(jax.vmap(lambda key: models(key).sample(key)))(keys)
    return hashlib.sha256(np.asarray(samples, np.float16).data).hexdigest()


@dataclasses.dataclass(frozen=True)
class _Loss:
    objective: Callable[..., objectives.Loss]
    player: Player
    quiz: Quiz

    def __call__(self, params: Any, carry: None, batch: tuple) -> tuple[jax.Array, tuple]:
        seeds, left = batch
        tasks, key = (
            jax.random.wrap_key_data(s, impl="threefry2x32") for s in (seeds[:2].T, seeds[2:, 0])
        )
        value, metrics = self.objective(self.player, self.quiz, params, tasks, key, left[0])
        return value, (carry, metrics)


@functools.partial(jax.jit, static_argnums=0)
def _act(
    player: Player, params: Any, key: jax.Array, memory: Any, observation: Observation
) -> tuple[jax.Array, Any]:
    seen = jax.tree.map(lambda x: jnp.asarray(x)[..., None], observation)
    memory = player.call(params, "remember", memory, seen)
    probe, _ = player.choose_probe(params, memory, key, greedy=True)
    answer = len(seen.cue) + player.call(params, "answer", memory, seen.cue).argmax(0)
    return jnp.where(seen.cue.any(), answer, probe)[0], memory
