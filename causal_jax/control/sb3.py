"""A replay buffer for Stable-Baselines3 that augments what it holds. Needs the `sb3` extra."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from causal_jax.control.augmentation import Transitions, augment
from causal_jax.control.interface import Dynamics, Reward, require_reward
from causal_jax.control.online import learn_world
from causal_jax.data.errors import InputError, require
from causal_jax.learn.config import DiscoverConfig

_PROPOSALS, _POOL = 1024, 32  # At a time, and how many such rounds are kept.
_REUSE = 16  # Draws from the pool for each proposal.
_GROWTH = 3  # The world is learned again when the experience has grown so many times.
_MOST_LEARNED = 200_000  # Transitions.


class CausalReplayBuffer(ReplayBuffer):
    """Pass it as `replay_buffer_class`, with any of its settings in `replay_buffer_kwargs`.

    Until it has a model that shows independent parts, it is a plain `ReplayBuffer`.

    Args:
      feature_names, types, reward, config: as for `learn_world`.
      actors: the objects that each have an equal part of the action, in its order, if any do.
      shuffle: as for `augment`.
      share: of a batch that is new.
      first: the transitions after which the world is first learned.
      world: a world to use throughout, in place of learning one.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        feature_names: Sequence[str] | None = None,
        types: Sequence[int] | None = None,
        reward: Reward | None = None,
        config: DiscoverConfig | None = None,
        actors: Sequence[int] = (),
        shuffle: bool = False,
        share: float = 0.8,
        first: int = 2000,
        world: Dynamics | None = None,
    ) -> None:
        require(
            isinstance(observation_space, spaces.Box) and len(observation_space.shape) in (1, 2),
            "observations must be a Box of [variables] or [objects, features]; "
            "gymnasium.wrappers.FlattenObservation makes one of a dictionary",
        )
        require(not optimize_memory_usage, "optimize_memory_usage keeps no next observations")
        require(0 <= share <= 1 and first > 0, "share must be from 0 to 1, and first above 0")
        require(
            len(observation_space.shape or ()) == 2 or not (shuffle or actors or types is not None),
            "shuffle, actors and types need observations of [objects, features]",
        )
        sizes = buffer_size, observation_space, action_space
        super().__init__(*sizes, device, n_envs, False, handle_timeout_termination)
        self.feature_names, self.types, self.reward = feature_names, types, reward
        self.config, self.actors, self.shuffle = config, list(actors), shuffle
        self.share, self.first, self._given = share, first, world
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.world, self.proposes, self._pool = self._given, bool(self._given), list[Transitions]()
        self._added, self._due, self._drawn = 0, self.first, 0

    def add(self, *args: object, **kwargs: object) -> None:
        super().add(*args, **kwargs)  # type: ignore[arg-type]
        self._added += self.n_envs

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        if self._added >= self._due and not self._given:
            self._due, self._pool = _GROWTH * self._added, []
            self.learn()
        batch = self.draw(batch_size)
        if self.proposes:
            pool = self._renew_pool(batch_size)
            # Where few proposals are kept, those few must not fill the batches.
            kept = len(pool.state) / (_PROPOSALS * len(self._pool))
            new = np.random.random(batch_size) < min(self.share, 4 * kept)
            rows = np.random.randint(max(1, len(pool.state)), size=new.sum())
            for old, proposed in zip(batch, pool, strict=True):
                old[new] = proposed[rows]
        state, action, after, reward, terminated = batch
        action = action[:, self.actors].reshape(batch_size, -1) if self.actors else action
        if isinstance(space := self.action_space, spaces.Box):
            action = 2 * (action - space.low.ravel()) / (space.high - space.low).ravel() - 1
        arrays = (
            self._normalize_obs(state, env),
            action.astype(self.actions.dtype),
            self._normalize_obs(after, env),
            terminated[:, None],
            self._normalize_reward(reward[:, None], env),
        )
        return ReplayBufferSamples(*map(self.to_torch, arrays))  # type: ignore[arg-type]

    def learn(self) -> None:
        """Sets `world` from the latest experience: to None, with a warning, if it is of no use."""
        count = min(self.size(), _MOST_LEARNED // self.n_envs)
        env, step = np.divmod(np.arange(count * self.n_envs), count)
        experience = self.read((self.pos - count + step) % self.buffer_size, env)
        names, types = self.feature_names, self.types
        try:
            world = learn_world(
                _key(),
                experience,
                feature_names=names,
                types=types,
                reward=self.reward,
                config=self.config,
            )
        except InputError as error:
            doubt: str | None = str(error)
        else:
            doubt = world.doubt_independence()
            if world.window > 1 or world.model.has_links:
                doubt = "one observation does not hold all that decides the next"
        if doubt:
            warnings.warn(f"nothing is augmented at {self._added} steps: {doubt}", stacklevel=1)
        self.world, self.proposes = None if doubt else world, not doubt

    def propose(self) -> Transitions:
        """The new transitions that are kept of one round."""
        assert self.world is not None
        new, kept = jax.device_get(
            augment(self.world, _key(), self.draw(_PROPOSALS), shuffle=self.shuffle)
        )
        require_reward(new.reward)
        return Transitions(*(x[kept] for x in new))

    def read(self, step: np.ndarray, env: np.ndarray) -> Transitions:
        """The stored transitions at these indices, in new arrays."""
        action = self.actions[step, env]
        if isinstance(space := self.action_space, spaces.Box):  # Agents store it from -1 to 1.
            action = (
                space.low.ravel() + (action + 1) / 2 * (space.high - space.low).ravel()
            ).astype(action.dtype)
        if self.actors:
            parts = action.reshape(len(step), len(self.actors), -1)
            action = np.zeros((len(step), self.observations.shape[2], parts.shape[2]), parts.dtype)
            action[:, self.actors] = parts
        return Transitions(
            self.observations[step, env],
            action,
            self.next_observations[step, env],
            self.rewards[step, env],
            self.dones[step, env] * (1 - self.timeouts[step, env]),
        )

    def draw(self, count: int) -> Transitions:
        """Stored transitions, at random."""
        return self.read(
            *(np.random.randint(size, size=count) for size in (self.size(), self.n_envs))
        )

    def _renew_pool(self, drawn: int) -> Transitions:
        """The pool, in which the oldest proposals make way as more are drawn."""
        rounds, self._drawn = divmod(self._drawn + drawn, _REUSE * _PROPOSALS)
        if rounds or not self._pool:
            fresh = (self.propose() for _ in range(np.clip(rounds, 1, _POOL)))
            self._pool = [*self._pool, *fresh][-_POOL:]
            self._joined: Transitions = jax.tree.map(lambda *x: np.concatenate(x), *self._pool)
        return self._joined

    def __getstate__(self) -> dict[str, object]:
        """A buffer that was saved learns its world again."""
        fresh = {"world": self._given, "proposes": bool(self._given), "_due": self.first}
        return vars(self) | fresh | {"_pool": [], "_joined": None}


def _key() -> jax.Array:
    """From NumPy's global state, which is what an agent's `seed` sets."""
    return jax.random.key(np.random.randint(2**31))
