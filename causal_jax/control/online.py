"""For an agent's replay buffer: a world learned from its experience, and batches mixed with it."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.augmentation import Transitions, augment
from causal_jax.control.interface import Dynamics, Reward, require_reward
from causal_jax.control.learned import Learned
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories
from causal_jax.data.transitions import read_transitions
from causal_jax.discovery import discover
from causal_jax.learn.config import DiscoverConfig

_RATE_OF = 0.8  # The correlation of a velocity with the change of its position.


def as_trajectories(
    experience: Transitions,
    feature_names: Sequence[str] | None = None,
    types: Sequence[int] | None = None,
) -> Trajectories:
    """From transitions in order of time, with states `[M, N, D]`, or `[M, N]` for variables.

    An episode ends wherever a state is not the last one's next. Integer actions are discrete.
    Unnamed features are named if some are the velocity of others. Without `types`, no two objects
    are taken to be alike.
    """
    require(experience.action is not None, "the experience needs actions")
    names = "observations", "actions", "next_observations", "rewards", "terminals"
    arrays = {n: np.asarray(x) for n, x in zip(names, experience, strict=True) if x is not None}
    each = arrays["actions"].shape[1:] if arrays["actions"].ndim == 3 else None
    arrays["actions"] = arrays["actions"].reshape(len(arrays["actions"]), -1)
    data = read_transitions(arrays, list(arrays))
    if data.is_series:
        return data.replace(object_names=feature_names)
    assert data.actions is not None
    return data.replace(
        feature_names=feature_names or _name_motion(data),
        types=np.arange(data.num_objects) if types is None else types,
        actions=data.actions.reshape(*data.actions.shape[:2], *each) if each else data.actions,
        discrete_actions=None if each else data.discrete_actions,
    )


def learn_world(
    key: jax.Array,
    experience: Transitions,
    *,
    feature_names: Sequence[str] | None = None,
    types: Sequence[int] | None = None,
    reward: Reward | None = None,
    config: DiscoverConfig | None = None,
) -> Learned:
    """Runs `discover` on the result of `as_trajectories`. Raises if the model fits poorly."""
    data = as_trajectories(experience, feature_names, types)
    return Learned(discover(data, key, config), data, reward)


@functools.partial(jax.jit, static_argnames="shuffle")
def mix(
    world: Dynamics, key: jax.Array, batch: Transitions, share: float = 0.8, shuffle: bool = False
) -> Transitions:
    """`batch` with up to a `share` of its rows replaced by new ones from `augment`. It is pure."""
    augment_key, key = jax.random.split(key)
    new, kept = augment(world, augment_key, batch, shuffle=shuffle)
    if batch.reward is not None:
        require_reward(new.reward)
    kept &= jax.random.uniform(key, kept.shape) < share

    def choose(old: jax.Array | None, proposed: jax.Array | None) -> jax.Array | None:
        if old is None:
            return None
        return jnp.where(kept, jnp.asarray(proposed).T, old.T).T.astype(old.dtype)

    return Transitions(*map(choose, batch, new))


def _name_motion(data: Trajectories) -> tuple[str, ...] | None:
    now, after = (x[data.observed] for x in (data.states[:, :-1], data.states[:, 1:]))
    change, value = ((x - x.mean(0)) / (x.std(0) + 1e-12) for x in (after - now, after + now))
    pairs = np.argwhere(change.T @ value > _RATE_OF * len(now))
    if not 0 < len(pairs) <= 3 or len(np.unique(pairs)) < pairs.size:
        return None
    names = [f"feature {i}" for i in range(now.shape[1])]
    for axis, (position, velocity) in zip("xyz", pairs, strict=False):
        names[position], names[velocity] = axis, f"v{axis}"
    return tuple(names)
