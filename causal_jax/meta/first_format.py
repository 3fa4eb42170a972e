"""What agents and checkpoints from release 0.2.0 need. Their weights expect other inputs."""

import jax
import jax.numpy as jnp

from causal_jax.meta.config import AGENTS, AgentConfig
from causal_jax.meta.networks import Lstm, Network, PairNetwork
from causal_jax.meta.quiz import INTERVENING, Observation
from causal_jax.meta.tasks import Scales
from causal_jax.training.layers import Dense, join

_PROBE = 5.0
_SCALES = Scales(fine=0.2, coarse=_PROBE, reward=_PROBE)
_THOUSANDS = dict(zip(AGENTS, (300, 300, 500, 1300, 100, 300, 200, 500), strict=True))


def count_episodes(config: AgentConfig) -> int:
    """The default length of training, on which a checkpoint's schedule rests."""
    return 1000 * _THOUSANDS[config.agent] * (1 + (config.architecture == "lstm"))


class FirstLstm(Lstm):
    """It saw the values as they stand, and had one more output, for a critic."""

    def setup(self) -> None:
        self.gates, self.last = Dense(4 * self.width), Dense(2 * self.num_visible + 1)

    def describe(self, seen: Observation) -> jax.Array:
        return join(3 * seen.cue, 3 * seen.action, 3 * seen.reward[None] / _PROBE, seen.values)


class FirstPairs(PairNetwork):
    """It averaged all evidence alike. If it `intervenes`, it saw the values modulo the probe."""

    intervenes: bool = False

    def encode(self, seen: Observation) -> jax.Array:
        versions = seen.values, seen.values - _PROBE * jnp.round(seen.values / _PROBE)
        fine = join(*map(self.compare, versions[: 1 + self.intervenes]))
        return jax.nn.silu(self.encoder(self.describe(seen, fine)))

    def average(self, total: jax.Array, probes: jax.Array) -> jax.Array:
        return 2 * total / jnp.maximum(probes.sum(0), 1)


def build(config: AgentConfig, num_visible: int, width: int) -> Network:
    if config.architecture == "lstm":
        return FirstLstm(num_visible, width, _SCALES)
    return FirstPairs(num_visible, width, _SCALES, intervenes=config.kind.mode in INTERVENING)
