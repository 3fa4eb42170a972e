"""A quiz agent: training it, stepping it by hand, and keeping it on disk."""

import dataclasses
import functools
import hashlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.records import read_record, write_record
from causal_jax.meta import first_format
from causal_jax.meta.config import AgentConfig
from causal_jax.meta.episodes import Player
from causal_jax.meta.models import NOISE, RandomModels, Sampler, require_both_splits
from causal_jax.meta.networks import Lstm, Memory, PairNetwork
from causal_jax.meta.objectives import Batch, Loss, draw_chunk
from causal_jax.meta.quiz import CUE, PROBE, Observation, Quiz
from causal_jax.meta.tasks import Scales
from causal_jax.training.checkpoints import Checkpoints, open_store
from causal_jax.training.devices import host_rng, round_batch
from causal_jax.training.identity import fingerprint
from causal_jax.training.layers import Params, draw_params
from causal_jax.training.log import CHUNK, Log, curves
from causal_jax.training.loop import Trainer
from causal_jax.training.optimizers import ADAM, MUON, trapezoid

FORMAT_VERSION = 2
FILE_NAME = "agent.npz"

_ARCHITECTURES = {"pairs": (PairNetwork, 32), "lstm": (Lstm, 192)}  # With their default widths.
_WORTH_MUON = 150_000  # Episodes. Fewer take less time than its compilation.


@dataclasses.dataclass(frozen=True, repr=False)
class Agent:
    """A trained agent.

    Attributes:
      config: its settings.
      num_visible: V, the visible nodes of the models that it was trained on.
      params: its weights.
      curves: each training metric, once for every 50 updates.
      scales: of its inputs and rewards. None for an agent that release 0.2.0 began to train.
    """

    config: AgentConfig
    num_visible: int
    params: dict
    curves: dict
    scales: Scales | None = None

    @property
    def player(self) -> Player:
        config, (network, width) = self.config, _ARCHITECTURES[self.config.architecture]
        sizes = self.num_visible, config.width or width
        built = network(*sizes, self.scales) if self.scales else first_format.build(config, *sizes)
        return Player(built, config.kind.active)

    def quiz(self, models: Sampler | None = None) -> Quiz:
        """The quiz that it takes, on `models` or the paper's."""
        models, kind = models or RandomModels(num_nodes=self.num_visible + 1), self.config.kind
        steps = self.config.info_steps or kind.info_steps or self.num_visible
        quiz = Quiz(kind.mode, steps, models, self.config.probe, self.config.cue)
        require(
            quiz.num_visible == self.num_visible,
            f"the agent knows {self.num_visible} visible nodes, not {quiz.num_visible}",
        )
        return quiz

    def act(
        self, key: jax.Array, memory: Memory | None, observation: Observation
    ) -> tuple[jax.Array, Memory]:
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
    agent = Agent(config, size, params={}, curves={})
    quiz, store = agent.quiz(models), None
    if not isinstance(models, RandomModels):
        require_both_splits(models)
    if checkpoints is not None:
        code = "" if type(models) is RandomModels else fingerprint(models)
        values = config.probe, config.cue  # A checkpoint of 0.2.0 does not name them.
        data = _digest(models) + repr(values) * (values != (PROBE, CUE))
        store = open_store(checkpoints, key, config, data, models=code)
    batch, rng = round_batch(config.batch_size), host_rng(key)
    draw = functools.partial(draw_chunk, quiz, batch, config.kind.active)
    is_old = store is not None and store.made_by == "0.2.0"
    if not is_old:
        agent = dataclasses.replace(agent, scales=Scales.measure(draw(jax.random.key(0))))
    usual = (
        first_format.count_episodes(config) if is_old else config.kind.episodes[config.architecture]
    )
    episodes = config.episodes or usual * max(1, size / 4)
    # The pair network learns more from an episode with Muon, and the LSTM less.
    with_muon = config.architecture == "pairs" and episodes >= _WORTH_MUON and not is_old
    trainer = Trainer(Loss(agent.player), MUON if with_muon else ADAM)
    chunks = max(1, round(episodes / (batch * CHUNK)))

    def chunk(index: int) -> tuple[Batch, np.ndarray]:
        done = (index * CHUNK + np.arange(1, CHUNK + 1, dtype=np.float32)) / (chunks * CHUNK + 1)
        tasks = draw(jax.random.key(rng.integers(2**31)))
        gumbel = rng.gumbel(size=(CHUNK, quiz.info_steps + 1, size, batch)).astype(np.float32)
        left = np.tile(1 - done[:, None], batch)
        return Batch(tasks, gumbel, left), config.learning_rate * trapezoid(done)

    def init() -> Params:
        return agent.player.network.init(
            key, jax.tree.map(lambda x: x[..., None], Observation.blank(size))
        )

    with Log(chunks if progress else None, store) as log:
        state = trainer.init(draw_params(jax.eval_shape(init), rng))
        state = trainer.run(state, map(chunk, range(chunks)), log)
    return dataclasses.replace(agent, params=state.params, curves=curves(log.stages))


def _digest(models: Sampler) -> str:
    """Tells one distribution of models from another: by its settings, or by some samples."""
    if isinstance(models, RandomModels):
        return repr(models).replace(f", noise_scale={NOISE})", ")")  # As 0.2.0 wrote it.
    keys = jax.random.split(jax.random.key(0), 64)
    samples = jax.jit(jax.vmap(lambda key: models(key).sample(key)))(keys)
    return hashlib.sha256(np.asarray(samples, np.float16).data).hexdigest()


@functools.partial(jax.jit, static_argnums=0)
def _act(
    player: Player, params: Params, key: jax.Array, memory: Memory, observation: Observation
) -> tuple[jax.Array, Memory]:
    seen = jax.tree.map(lambda x: jnp.asarray(x)[..., None], observation)
    memory = player.remember(params, memory, seen)
    probe, _ = player.choose_probe(
        params, memory, jax.random.gumbel(key, seen.cue.shape), greedy=True
    )
    answer = len(seen.cue) + player.expect(params, memory, seen.cue).argmax(0)
    return jnp.where(seen.cue.any(), answer, probe)[0], memory
