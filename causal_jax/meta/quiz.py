"""The causal quiz of Dasgupta et al., as a pure environment.

An agent gathers samples of an unknown causal model with V visible nodes. Then one visible node is
forced to a value, and the agent earns that of the node that it names.
"""

import dataclasses
import functools
import math
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from causal_jax import scm
from causal_jax.data.errors import require
from causal_jax.meta.models import RandomModels, Sampler, Split, draw

INTERVENING = ("interventional", "counterfactual")
MODES = ("observational", "conditional", *INTERVENING)
PROBE, CUE, PENALTY = 5.0, -5.0, -10.0


@struct.dataclass
class Observation:
    """What the agent is told before each action. All zero at the start.

    Attributes:
      values: `[V]`, the last sample of the visible nodes.
      cue: `[V]`, one-hot for the forced node when it is time to answer.
      action: `[2V]`, one-hot for the last action: V to probe a node, then V to name one.
      reward: the last reward.
    """

    values: jax.Array
    cue: jax.Array
    action: jax.Array
    reward: jax.Array

    @classmethod
    def blank(cls, size: int) -> Self:
        """The first of an episode with so many visible nodes."""
        return cls(*map(jnp.zeros, (size, size, 2 * size, ())))

    def vector(self) -> jax.Array:
        """All of it as `[..., 4V + 1]`."""
        return jnp.concatenate([self.values, self.cue, self.action, self.reward[..., None]], -1)


@struct.dataclass
class QuizState:
    """The hidden side of an episode.

    Attributes:
      model: the causal model. Its node 0 is hidden, so visible node i is its node i + 1.
      cue: the visible node that will be forced.
      noise: `[V + 1]`, of the last sample.
      time: actions taken so far.
    """

    model: scm.SCM
    cue: jax.Array
    noise: jax.Array
    time: jax.Array


@dataclasses.dataclass(frozen=True)
class Quiz:
    """An episode is `info_steps` probes, then one answer.

    Attributes:
      mode: what a probe does. It is ignored, conditions a node on a value, or sets it to that. The
        counterfactual quiz sets it too, and reuses the last sample's noise for the answer.
      info_steps: the number of samples.
      models: draws a causal model from a key, with node 0 as its hidden root.
      probe_value: that value.
      cue_value: the one to which the cued node is forced.
    """

    mode: str = "interventional"
    info_steps: int = 4
    models: Sampler = dataclasses.field(default_factory=RandomModels)
    probe_value: float = PROBE
    cue_value: float = CUE

    def __post_init__(self) -> None:
        require(self.mode in MODES, f"unknown mode {self.mode!r}; choose from {', '.join(MODES)}")
        require(self.info_steps >= 1, "there must be at least one information step")
        require(
            math.isfinite(self.probe_value + self.cue_value), "the probe and the cue must be finite"
        )
        require(isinstance(self.example, scm.SCM), "models must return an SCM")
        require(
            self.mode != "conditional" or self.is_linear_gaussian,
            "conditional samples are exact only in linear Gaussian models; see mechanism and noise",
        )

    @functools.cached_property
    def example(self) -> scm.SCM:
        """A model's type and shapes, without values."""
        return jax.eval_shape(lambda: self.models(jax.random.key(0)))

    @property
    def is_linear_gaussian(self) -> bool:
        return isinstance(self.example, scm.LinearGaussian)

    @property
    def num_visible(self) -> int:
        return self.example.num_nodes - 1

    def init(self, key: jax.Array, split: Split = Split.TRAIN) -> tuple[QuizState, Observation]:
        model_key, cue_key = jax.random.split(key)
        size = self.num_visible
        state = QuizState(
            model=draw(self.models, model_key, split),
            cue=jax.random.randint(cue_key, (), 0, size),
            noise=jnp.zeros(size + 1),
            time=jnp.array(0),
        )
        return state, Observation.blank(size)

    def step(
        self, key: jax.Array, state: QuizState, action: jax.Array | int
    ) -> tuple[QuizState, Observation, jax.Array]:
        """The next state, the observation, which holds the reward, and whether it is over."""
        done = state.time >= self.info_steps
        state, observation = jax.lax.cond(done, self.answer, self.probe, key, state, action)
        return state, observation, done

    def probe(
        self, key: jax.Array, state: QuizState, action: jax.Array | int
    ) -> tuple[QuizState, Observation]:
        """An information step. An answer here is penalised, and gives a plain sample."""
        in_phase = jnp.less(action, self.num_visible)
        model, node = state.model, jnp.where(in_phase, action + 1, -1)
        if self.mode == "conditional":
            assert isinstance(model, scm.LinearGaussian)
            model = model.given(node, self.probe_value)
        elif self.mode in INTERVENING:
            model = model.do(node, self.probe_value)
        noise = model.sample_noise(key)
        state = dataclasses.replace(state, noise=noise)
        return self._tell(state, model.solve(noise)[1:], action, jnp.where(in_phase, 0, PENALTY))

    def answer(
        self, key: jax.Array, state: QuizState, action: jax.Array | int
    ) -> tuple[QuizState, Observation]:
        """The last step. A probe here is penalised."""
        values, node = self.outcome(key, state), action - self.num_visible
        return self._tell(state, values, action, jnp.where(node >= 0, values[node], PENALTY))

    def outcome(self, key: jax.Array, state: QuizState) -> jax.Array:
        """`[V]`, what each answer earns."""
        noise = state.noise if self.mode == "counterfactual" else state.model.sample_noise(key)
        return state.model.counterfactual(noise, state.cue + 1, self.cue_value)[1:]

    def _tell(
        self, state: QuizState, values: jax.Array, action: jax.Array | int, reward: jax.Array
    ) -> tuple[QuizState, Observation]:
        time, size = state.time + 1, self.num_visible
        cue = jax.nn.one_hot(state.cue, size) * (time == self.info_steps)
        observation = Observation(values, cue, jax.nn.one_hot(action, 2 * size), reward)
        return dataclasses.replace(state, time=time), observation
