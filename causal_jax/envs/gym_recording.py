"""Episodes of any Gymnasium environment, under random actions. Needs the `gym` extra."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from causal_jax.data.errors import InputError, require
from causal_jax.data.trajectories import Trajectories, require_room

if TYPE_CHECKING:
    import gymnasium

PREFIX = "gym:"
_STEPS = 1000  # For an environment without a time limit.


def record_gym(
    env: "str | gymnasium.Env",
    seed: int = 0,
    episodes: int = 256,
    steps: int | None = None,
    *,
    transitions: int | None = None,
) -> Trajectories:
    """Records an environment, or the one with this ID. Episode i depends on `seed` and i alone.

    Args:
      env: its observations are numbers, vectors, or dictionaries or tuples of them.
      seed: of the resets and of the actions, which its action space samples.
      episodes: how many to record.
      steps: cuts episodes off, if the environment's own time limit has not.
      transitions: records this many steps in all, whatever number of episodes that takes.
    """
    require(
        all(count is None or count >= 1 for count in (episodes, steps, transitions)),
        "episodes, steps and transitions must be at least 1",
    )
    with opened(env) as world:
        from causal_jax.data.spaces import Episode, Flattener, join_episodes

        seen, done = Flattener(world.observation_space), Flattener(world.action_space)
        limit = steps or (world.spec and world.spec.max_episode_steps) or _STEPS
        recorded, total = list[Episode](), 0
        for number in itertools.count() if transitions else range(episodes):
            if total == transitions:
                break
            reset_seed, action_seed = np.random.SeedSequence([seed, number]).generate_state(2)
            world.action_space.seed(int(action_seed))
            observations, rows = [seen(world.reset(seed=int(reset_seed))[0])], []
            for _ in range(min(limit, transitions - total) if transitions else limit):
                action = world.action_space.sample()
                taken = done(action)  # Before a step can change it in place.
                observation, reward, terminated, truncated, _info = world.step(action)
                observations.append(seen(observation))
                rows.append((taken, float(reward), bool(terminated)))
                if terminated or truncated:
                    break
            recorded.append(
                Episode(np.stack(observations), *map(np.array, zip(*rows, strict=True)))
            )
            total += len(rows)
            require_room((total, len(seen.first)), 8, "these episodes", "record fewer")
    return join_episodes(recorded, seen, done)


@contextlib.contextmanager
def opened(env: "str | gymnasium.Env") -> Iterator["gymnasium.Env"]:
    """Closes only an environment that it made."""
    try:
        import gymnasium
    except ImportError:
        raise InputError("this needs Gymnasium: pip install 'causal_jax[gym]'") from None
    if not isinstance(env, str):
        require(isinstance(env, gymnasium.Env), f"{type(env).__name__} is no gymnasium.Env")
        yield env
        return
    import causal_jax.envs.gym  # noqa: F401  It registers the pusher.

    try:
        made = gymnasium.make(env.removeprefix(PREFIX))
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {env!r}: {error}") from error
    with made:
        yield made
