"""A model's lasting links in a recording: given the past of each step, and given the episode."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories
from causal_jax.model import kinds
from causal_jax.model.encoding import Encoding
from causal_jax.model.kinds import Equations, Links
from causal_jax.model.linked import Episodes, Linked
from causal_jax.model.observations import changes, observe
from causal_jax.model.schema import Schema
from causal_jax.training.devices import map_on_cores

if TYPE_CHECKING:
    from causal_jax.model.model import Model

MAX_OBJECTS = 128
MAX_PAIRS = 10_000_000  # Pairs times steps, in one episode.
_BLOCKS = (24, 6, 1)  # Steps. Switches are placed in coarse blocks first.
_RECENT, _RENEWED = 8, 2  # Steps: those that are solved together, and between two solutions.
_PAIRS_AT_ONCE = 2**15


def read_episodes(
    schema: Schema,
    encoding: Encoding,
    data: Trajectories,
    starts: np.ndarray,
    steps: int,
    walls: np.ndarray,
) -> Episodes:
    """So many `steps` from each (episode, step) of `starts [B, 2]`, padded beyond the data."""
    time = (starts[:, 1:] + np.arange(steps)).ravel()
    at = starts[:, 0].repeat(steps), time.clip(max=data.num_steps - 1)
    (scenes,) = schema.scenes(data, *at, len(time), walls=walls, crowd=data.num_objects)
    seen = observe(schema, scenes.window)
    nodes, (moved, known) = (
        encoding.encode(seen, walls),
        changes(schema, scenes.window, seen, scenes.outcome),
    )
    ready = seen.ready & (time < data.num_steps).repeat(data.num_objects)
    found = Episodes(nodes, encoding.encode_change(nodes, moved[:, 0]), ready, ready & known[:, 0])
    shape = (len(starts), steps, data.num_objects)
    return jax.tree.map(lambda x: np.ascontiguousarray(x.reshape(*shape, *x.shape[1:]).T), found)


def count_steps(causes: Linked, steps: int) -> int:
    """So many steps, padded to whole blocks."""
    return steps + -steps % _BLOCKS[0] * causes.switches


@jax.jit
def equations(causes: Linked, episodes: Episodes) -> Equations:
    return causes.terms(episodes).equations()


def infer(causes: Linked, equations: Equations) -> Links:
    """Given whole episodes. There is one block of time, or one for each step if links switch."""
    if not causes.switches:
        return _infer(equations, causes.kinds)
    links = None
    for block in _BLOCKS:
        links = _infer(equations, causes.kinds, equations.changes.shape[2] // block, start=links)
    assert links is not None
    return links


_infer = jax.jit(kinds.infer, static_argnums=2)


def follow(
    model: Model, data: Trajectories, episodes: np.ndarray, walls: np.ndarray, past: bool
) -> np.ndarray:
    """See `predictions.follow`."""

    def by_step(causes: Linked, found: Equations) -> np.ndarray:
        whole = jax.device_get(infer(causes, found))
        later = 1 - whole.probs[0]
        before = foretell(causes.kinds, found, causes.switches) if past else (later, whole.strength)
        shape = (*found.changes.shape[:3], data.num_objects)
        links = np.stack([np.broadcast_to(x, shape) for x in (*before, later)], -1)
        links *= ~np.eye(data.num_objects, dtype=bool)[:, None, :, None]
        return links.transpose(0, 2, 3, 1, 4)[:, : data.num_steps]

    return _map_episodes(by_step, model, data, episodes, walls)


def find_kinds(
    model: Model, data: Trajectories, episodes: np.ndarray, walls: np.ndarray
) -> np.ndarray:
    """`[E, cause, effect, K]`, the probability of each kind in `episodes [E]`, on average."""

    def by_episode(causes: Linked, found: Equations) -> np.ndarray:
        seen = (np.asarray(found.messages) != 0).any(3)
        probs = (np.asarray(infer(causes, found).probs) * seen).sum(3).transpose(1, 3, 2, 0)
        probs[probs.sum(-1) == 0] = causes.kinds.shares  # A pair that never met.
        probs[:, np.eye(data.num_objects, dtype=bool)] = np.eye(probs.shape[-1])[0]
        return probs / probs.sum(-1, keepdims=True)

    return _map_episodes(by_episode, model, data, episodes, walls)


def fits(data: Trajectories) -> bool:
    """Whether `data` is within the limits of lasting links."""
    count = data.num_objects
    return count <= MAX_OBJECTS and data.num_steps * count**2 <= MAX_PAIRS and _keeps_places(data)


def require_fit(data: Trajectories) -> None:
    require(
        fits(data) and data.num_objects > 1,
        f"lasting links need 2 to {MAX_OBJECTS} objects that each keep their place, and at most "
        f"{MAX_PAIRS:,} pairs times steps in an episode",
    )


def _map_episodes(
    function: Callable[[Linked, Equations], np.ndarray],
    model: Model,
    data: Trajectories,
    episodes: np.ndarray,
    walls: np.ndarray,
) -> np.ndarray:
    """Over a few episodes at a time. The first axis of the result runs over them."""
    causes, count = model.causes, data.num_objects
    assert isinstance(causes, Linked)
    require_fit(data)
    steps = count_steps(causes, data.num_steps)
    size = 1 << int(np.log2(max(1, min(_PAIRS_AT_ONCE // (steps * count**2), len(episodes)))))
    piece = min(steps, max(_BLOCKS[0], 4 * _PAIRS_AT_ONCE // count**2))

    def read(chosen: np.ndarray, first: int) -> Equations:
        starts = np.stack([chosen, 0 * chosen + first], 1)
        return equations(
            causes, read_episodes(model.schema, model.encoding, data, starts, piece, walls)
        )

    def run(first: int) -> np.ndarray:
        chosen = episodes[(first + np.arange(size)) % len(episodes)]
        pieces = zip(*(read(chosen, start) for start in range(0, steps, piece)), strict=True)
        return function(causes, Equations(*(np.concatenate(x, 2)[:, :, :steps] for x in pieces)))

    parts = list(map_on_cores(run, range(0, len(episodes), size)))
    return np.concatenate(parts, dtype=np.float32)[: len(episodes)]


def _keeps_places(data: Trajectories) -> bool:
    """Whether no two objects take turns in a place within an episode."""
    if data.object_ids is None:
        return True
    first = np.take_along_axis(data.object_ids, data.presence.argmax(1)[:, None], 1)
    return not ((data.object_ids != first) & data.presence).any()


def foretell(
    prior: kinds.Kinds, equations: Equations, switches: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`[B, effect, T, cause]` each: the probability and the strength, given earlier steps alone.

    They are renewed whenever the past has grown by half. If links switch, every other step solves
    the last few, and starts from the belief that the steps before those left.
    """
    steps = equations.changes.shape[2]
    ends = np.unique(np.ceil(1.5 ** np.arange(np.log(steps) / np.log(1.5))).astype(int))
    ends = np.arange(0, steps, _RENEWED) if switches else np.append(0, ends[ends < steps])
    found = _infer_before(equations, prior, ends, switches)
    latest = np.searchsorted(ends, np.arange(steps), "right") - 1
    probs, strength = (np.moveaxis(np.asarray(x)[latest], 0, 2) for x in found)
    return probs, strength


@functools.partial(jax.jit, static_argnums=3)
def _infer_before(
    equations: Equations, prior: kinds.Kinds, ends: jax.Array, switches: bool
) -> tuple[jax.Array, jax.Array]:
    size, count, steps, _ = equations.changes.shape
    width = _RECENT if switches else steps
    shares = jnp.reshape(prior.shares, (-1, 1, 1, 1, 1)).astype(equations.changes.dtype)
    kept = jnp.asarray((1 - prior.rate) ** width * switches, shares.dtype)

    def before(beliefs: jax.Array, end: jax.Array) -> tuple[jax.Array, tuple]:
        time = end - width + jnp.arange(width)
        rows = (
            jnp.take(x, jnp.where(time < 0, x.shape[2], time), 2, fill_value=0) for x in equations
        )
        links = kinds.infer(Equations(*rows), prior, belief=shares + kept * (beliefs[0] - shares))
        found = 1 - links.probs[0, :, :, 0], links.strength[:, :, 0]
        return jnp.concatenate([beliefs[1:], links.probs[None]]), found

    start = jnp.broadcast_to(shares, (_RECENT // _RENEWED, len(shares), size, count, 1, count))
    found: tuple[jax.Array, jax.Array] = jax.lax.scan(before, start, ends)[1]
    return found
