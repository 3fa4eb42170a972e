"""Which transitions are trained on, and which are held out."""

from typing import NamedTuple

import numpy as np

from causal_jax.data.trajectories import Trajectories

_ENOUGH_EPISODES = 4
_ENOUGH_LONG_EPISODES, _LONG = 14, 500  # One long run may be unlike all others.
_BLOCKS = 5  # Held-out stretches in each episode, when there are too few episodes.


class Split(NamedTuple):
    """Masks `[E, T]`."""

    train: np.ndarray
    held_out: np.ndarray


def split(
    data: Trajectories, share: float, rng: np.random.Generator, *, whole: bool = False
) -> Split:
    """Holds out whole episodes or, with few, blocks of time with a gap on each side.

    With `whole`, a few long episodes are enough.
    """
    live = data.live
    lengths = live.sum(1)
    held_out = np.zeros_like(live)
    order = rng.permutation(np.flatnonzero(lengths))
    chosen = order[: max(1, round(share * len(order)))]
    long = not whole and lengths.sum() > _LONG * len(order)
    enough = len(order) >= (_ENOUGH_LONG_EPISODES if long else _ENOUGH_EPISODES)
    # One long episode among a few short ones must not take most of the data with it.
    if enough and lengths[chosen].sum() <= max(0.5, 2 * share) * live.sum():
        held_out[chosen] = True
        return Split(live & ~held_out, live & held_out)

    near = np.zeros_like(live)
    for episode in order:
        steps = np.flatnonzero(live[episode])
        for part in np.array_split(steps, np.clip(len(steps) // 40, 1, _BLOCKS)):
            size, gap = max(1, round(share * len(part))), int(np.clip(len(part) // 20, 1, 20))
            held_out[episode, part[-size:]] = True
            near[episode, max(0, part[-size] - gap) : part[-1] + gap + 1] = True
    return Split(live & ~near, held_out)
