"""Counterfactual data augmentation: new transitions from independent parts of recorded ones."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.interface import Dynamics, require_world
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories

_POSSIBLE = 0.02  # A missed edge makes a false transition, and a spare one only costs variety.


class Transitions(NamedTuple):
    """M transitions, as a replay buffer holds them. Series have no axis D."""

    state: Any  # [M, N, D], or [M, W, N, D] where a step needs W frames
    action: Any  # [M, A], [M, N, A] or None
    next_state: Any  # [M, N, D]
    reward: Any = None  # [M]
    terminated: Any = None  # [M], whether the step ended its episode, and not by a time limit


def transitions(world: Dynamics, data: Trajectories) -> Transitions:
    """Those of `data` in which every object is present, with the kinds and links of `world`."""
    require_world(world)
    data = world.prepare(data)
    whole = data.presence.all(-1) & (world.read_kinds(data) == world.kinds).all(-1)[:, None]
    require(data.num_steps >= world.window, f"a step needs {world.window} frames before it")
    windows = np.lib.stride_tricks.sliding_window_view(whole, world.window + 1, 1)
    usable = windows.all(-1)
    if (own := world.own_links()) is not None:
        links = world.read_links(data)
        assert links is not None
        usable &= _same_links(links, own)[:, world.window - 1 :]
    episode, first = np.nonzero(usable)
    require(len(episode), "no transition has every object present, with this world's links")
    states = data.states[episode[:, None], first[:, None] + np.arange(world.window + 1)]
    states = states[..., 0] if world.is_series else states
    at = episode, first + world.window - 1
    action, reward, ended = (
        None if x is None else x[at] for x in (data.actions, data.rewards, data.terminals)
    )
    state = states[:, 0] if world.window == 1 else states[:, :-1]
    return Transitions(state, action, states[:, -1], reward, ended)


@functools.partial(jax.jit, static_argnames="shuffle")
def augment(
    world: Dynamics, key: jax.Array, batch: Transitions, *, shuffle: bool = False
) -> tuple[Transitions, jax.Array]:
    """Proposes M new transitions, each from two of the M in `batch`.

    Args:
      world: gives the graphs and the new rewards.
      key: randomness.
      batch: recorded transitions.
      shuffle: whether a part may also take the place of other objects of its kinds. That is right
        only if nothing but state and kind tells objects apart.

    Returns:
      The proposals, and `[M]`, which to keep: those that are new, whose graph g confirms, and
      that lie within a learned model's training. Where a model shows no independent parts, none is
      kept, and a warning says why.
    """
    if doubt := world.doubt_independence(batch.reward is not None, batch.terminated is not None):
        warnings.warn(f"augment keeps nothing: {doubt}", stacklevel=1)
        return batch, jnp.zeros(len(batch.next_state), bool)
    if world.is_series and batch.next_state.ndim == 2:
        columns = batch._replace(
            state=batch.state[..., None], next_state=batch.next_state[..., None]
        )
        new, kept = augment(world, key, columns, shuffle=shuffle)
        return new._replace(state=new.state[..., 0], next_state=new.next_state[..., 0]), kept
    pair_key, order_key, side_key, step_key = jax.random.split(key, 4)
    frames = world.open(batch.state)
    require(
        not (shuffle and world.objects_differ),
        "shuffle needs objects that only state and kind tell apart, and not links or series",
    )
    size, _, count, _ = frames.states.shape
    shape = frames.states[:, -1].shape
    require(batch.next_state.shape == shape, f"next_state must have shape {list(shape)}")
    world.check_actions(batch.action, size, "action")
    after = batch.next_state - world.origin
    foreseen = world.advance(step_key, frames, batch.action)
    explained, noise = world.explain(step_key, frames, batch.action, after, frames.present[:, -1])
    links = _links(foreseen, batch.action) | _links(explained, batch.action)
    ties = jnp.broadcast_to(world.find_ties(noise), links.shape)
    links |= ties | ties.swapaxes(1, 2)

    # The donor's objects, and last its action, in the order that they will take.
    donor, order = jax.random.permutation(pair_key, size), jnp.tile(jnp.arange(count), (size, 1))
    if shuffle:
        mixed = jnp.lexsort([jax.random.uniform(order_key, (size, count)), frames.kinds])
        order = order.at[:, jnp.argsort(world.kinds)].set(mixed)
    nodes = jnp.pad(order, ((0, 0), (0, 1)), constant_values=count)
    links |= links[donor[:, None, None], nodes[..., None], nodes[:, None]]
    if world.position:
        ends = jnp.stack([frames.states[:, -1], after], 2)[..., world.position]
        links = links.at[:, :count, :count].max(_too_close(ends, ends[donor[:, None], order]))
    label = _components(links)
    swapped = jnp.take_along_axis(jax.random.bernoulli(side_key, shape=label.shape), label, 1)

    def join(objects: jax.Array) -> jax.Array:
        """For `[M, ..., N, X]`."""
        objects = jnp.moveaxis(objects, -2, 1)
        chosen = swapped[:, :count].reshape(size, count, *[1] * (objects.ndim - 2))
        return jnp.moveaxis(jnp.where(chosen, objects[donor[:, None], order], objects), 1, -2)

    action = batch.action
    if action is not None:
        shared = action.ndim == 2
        action = jnp.where(swapped[:, -1:], action[donor], action) if shared else join(action)
    state, next_state = join(batch.state), join(batch.next_state)
    frames = world.open(state)
    step = world.advance(step_key, frames, action)
    crosses = _links(step, action) & (swapped[..., None] != swapped[:, None])
    is_new = swapped[:, :count].any(1) & ~swapped[:, :count].all(1) & (donor != jnp.arange(size))
    reward = world.score(frames, action, next_state - world.origin, step.reward)
    kept = is_new & ~crosses.any((1, 2)) & ~step.overflow & ~explained.overflow.any()
    kept &= step.valid & foreseen.valid & foreseen.valid[donor]
    terminated = batch.terminated
    if terminated is not None and step.termination is not None:
        kept &= abs(step.termination - 0.5) > 0.5 - _POSSIBLE
        terminated = (step.termination > 0.5).astype(terminated.dtype)
    elif terminated is not None:  # Nothing says which part ended an episode.
        kept &= (terminated == 0) & (terminated[donor] == 0)
    return Transitions(state, action, next_state, reward, terminated), kept


def _same_links(links: np.ndarray, own: np.ndarray) -> np.ndarray:
    """`[E, T]`, where `links [E, T, N, N, 3]` are as strong as `own`, to within a fifth."""
    found, wanted = (x[..., 0] * x[..., 1] for x in (links, own))
    return np.asarray((abs(found - wanted) <= abs(own[..., 1]).max() / 5).all((2, 3)))


def _links(step: Any, action: Any) -> jax.Array:
    """`[M, N + 1, N + 1]`, undirected. The last node is the action, if all objects share one."""
    links = jnp.pad(step.edges > _POSSIBLE, ((0, 0), (0, 1), (0, 1)))
    if action is not None and action.ndim == 2:
        links = links.at[:, -1, :-1].set(step.action_edges > _POSSIBLE)
    return links | links.swapaxes(1, 2)


def _too_close(ours: jax.Array, theirs: jax.Array) -> jax.Array:
    """`[M, N, N]`: pairs from two scenes `[M, N, 2, P]` nearer than any that were recorded.

    g has never seen such a pair, and solid objects would overlap. So they are not joined.
    """

    def squares(a: jax.Array, b: jax.Array) -> jax.Array:
        gaps = jnp.square(a[:, :, None] - b[:, None]).sum(-1).min(-1)
        return jnp.where(jnp.eye(a.shape[1], dtype=bool), jnp.inf, gaps)

    close = squares(ours, theirs) < squares(ours, ours).min()
    return close | close.swapaxes(1, 2)


def _components(links: jax.Array) -> jax.Array:
    """`[M, N]`, the lowest node that each is connected to."""

    def spread(label: jax.Array) -> jax.Array:
        return jnp.where(links, label[:, None], label[..., None]).min(-1).clip(max=label)

    start = jnp.broadcast_to(jnp.arange(links.shape[1]), links.shape[:2])
    return jax.lax.while_loop(lambda label: (spread(label) != label).any(), spread, start)
