"""A model run over recordings, a bounded number of frames at a time."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories, require_room
from causal_jax.model import links, mismatch, partners, regimes
from causal_jax.model.factored import Factored
from causal_jax.model.linked import Linked
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.schema import Scenes
from causal_jax.model.smooth import Smooth
from causal_jax.model.stepper import Stepper
from causal_jax.training.devices import map_on_cores

if TYPE_CHECKING:
    from causal_jax.model.model import Model, Step

_LEAN_FROM = 2**20  # Object-steps, from which it pays to compile code that gives g alone.
_CHECKED_OBJECTS, _CHECKED_EPISODES = 20_000, 64
_LINKS_AT_ONCE = 2**20  # Pairs, each for one step.
_FILLED_AT_ONCE = 2**17  # Object-steps.

Cut = Callable[[], Scenes]  # Called on the thread that steps them.


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Only `edge_posteriors` and `links` see beyond step t. Absent objects get no edges.

    Attributes:
      edge_probs: `[E, T, N, N]`, g. Row is the cause, and the diagonal is one.
      edge_posteriors: `[E, T, N, N]`, the same after seeing frame t+1 or, for lasting links, the
        whole episode.
      next_states: `[E, T, N, D]`, f under the edges that g gives 0.5 or more. `[E, T, N]` for
        series.
      action_probs: `[E, T, N]`, that the action affects each object. None without actions.
      rewards: `[E, T]`. None without rewards.
      influence: `[E, T, N, N]`, how far the cause moves the effect's forecast, in units of the
        spread that the effect's own past leaves. The diagonal is zero.
      in_range: `[E, T, N]`, false where a state is far outside training or was set aside.
      links: `[E, N, N, K]`, the probability of each kind of lasting link, given the whole episode
        and averaged over it. Kind 0 is no link, and a pair that never met gets each kind's share.
        None unless the model has lasting links.
      action_influence: `[E, T, A, N]`, like `influence`. None unless it has series and actions.
      terminals: `[E, T]`, the probability that the step ends its episode. None if none did in
        training.
    """

    edge_probs: np.ndarray
    edge_posteriors: np.ndarray
    next_states: np.ndarray
    action_probs: np.ndarray | None
    rewards: np.ndarray | None
    influence: np.ndarray
    in_range: np.ndarray
    links: np.ndarray | None = None
    action_influence: np.ndarray | None = None
    terminals: np.ndarray | None = None


class Edges(NamedTuple):
    """The edges of some frames."""

    pairs: np.ndarray  # [R, 4]: episode, step, cause, effect
    probabilities: np.ndarray  # [R]
    influence: np.ndarray  # [R]
    out_of_range: int  # How many object-steps of these frames are far outside training.


def predict(model: Model, data: Trajectories, extrapolate: bool) -> Prediction:
    shape, count = (data.num_episodes, data.num_steps, data.num_objects), data.num_objects
    require_room(
        (*shape, 2 * count + data.states.shape[-1]),
        4,
        "dense predictions",
        "ask for the edge list, which streams: --out=FILE.csv, or Model.edges",
    )
    probs, posteriors, influence = (np.zeros((*shape, count), np.float32) for _ in range(3))
    states, in_range = (
        np.zeros((*shape, data.states.shape[-1]), data.states.dtype),
        np.zeros(shape, bool),
    )
    actions = np.zeros(shape, np.float32) if model.schema.actions else None
    rewards = np.zeros(shape[:2], np.float32) if model.has_rewards else None
    ends, pushes = np.zeros(shape[:2], np.float32) if model.terminates else None, None
    if isinstance(model.causes, Mechanisms | Factored) and model.schema.actions:
        pushes = np.zeros((*shape, model.causes.actions), np.float32)
    recorded, data = data, prepare(model, data, extrapolate)
    stepper, order = Stepper(model, data), np.argsort(model.schema.columns(data))

    def fill(cut: Cut) -> None:
        step = stepper(scenes := cut())
        assert step.posterior is not None
        at, here = object_index(scenes)
        frame, effects = np.arange(len(here))[:, None, None], scenes.places[..., None]
        # Padding goes to the diagonal, which is written last.
        causes = np.where(step.senders == NOBODY, effects, scenes.places[frame, step.senders])
        first = (scenes.episode.astype(int) * data.num_steps + scenes.step)[frame] * count
        pairs = (first + causes) * count + effects
        probs.reshape(-1)[pairs] = step.edge_probs
        influence.reshape(-1)[pairs] = step.influence
        posteriors.reshape(-1)[pairs] = step.posterior.edge_probs
        states[at] = step.change[here][:, order]
        in_range[at] = step.in_range[here]
        if actions is not None:
            actions[at] = step.action_probs[here]
        if pushes is not None and step.action_influence is not None:
            pushes[at] = step.action_influence[here]
        if rewards is not None:
            rewards[scenes.episode, scenes.step] = step.reward
        if ends is not None:
            ends[scenes.episode, scenes.step] = step.termination

    def finish(part: slice) -> None:
        present = recorded.presence[part, :-1]
        for values, own in ((probs, present), (posteriors, present), (influence, 0)):
            np.einsum("...ii->...i", values[part])[:] = own
        states[part] += _last_states(recorded, part)

    list(map_on_cores(fill, _cuts(stepper, None)))
    stride = max(1, _FILLED_AT_ONCE // (data.num_steps * count))
    list(map_on_cores(finish, (slice(i, i + stride) for i in range(0, len(probs), stride))))
    kinds = None
    if isinstance(model.causes, Linked):
        kinds = links.find_kinds(model, data, np.arange(len(probs)), walls(model, data))
    elif isinstance(model.causes, Smooth) and model.has_links:
        each = (follow(model, data, np.array([i]), False)[0, 0, ..., 2] for i in range(len(probs)))
        kinds = np.array([np.stack([1 - linked, linked], -1) for linked in each])
    pushes = None if pushes is None else pushes.swapaxes(2, 3)
    states = states[..., 0] if data.is_series else states
    return Prediction(
        probs, posteriors, states, actions, rewards, influence, in_range, kinds, pushes, ends
    )


def edge_list(
    model: Model, data: Trajectories, frames: np.ndarray | None, extrapolate: bool
) -> Iterator[Edges]:
    """Streams the edges that g gives 0.5 or more, in `frames [E, T]` or all, in order."""
    data = prepare(model, data, extrapolate)
    lean = (data.live if frames is None else frames).sum() * data.num_objects >= _LEAN_FROM
    stepper = Stepper(model, data)

    def find(cut: Cut) -> Edges:
        scenes = cut()
        step = stepper.run(stepper.with_candidates(scenes), None if lean else scenes.outcome)
        on = np.asarray(step.edge_probs >= 0.5)
        pairs = pair_index(scenes, step, on)
        order = np.lexsort(pairs.T[::-1])
        values = (np.asarray(x[on][order]) for x in (step.edge_probs, step.influence))
        return Edges(pairs[order], next(values), next(values), int((~step.in_range).sum()))

    return map_on_cores(find, _cuts(stepper, frames))


def next_states(
    model: Model, data: Trajectories, graphs: np.ndarray, extrapolate: bool
) -> np.ndarray:
    graphs = np.asarray(data.replace(graphs=graphs).graphs) & ~np.eye(data.num_objects, dtype=bool)
    states, data = _last_states(data), prepare(model, data, extrapolate=True)
    if not extrapolate:
        mismatch.check_ranges(model, data, _sample(model, data), walls(model, data))
    stepper = Stepper(model, data)
    crowd, order = stepper.crowd, np.argsort(model.schema.columns(data))
    width = max(model.count_candidates(crowd), min(graphs.sum(2).max(), crowd - 1))

    def fill(cut: Cut) -> None:
        # Parents first, and nearest first among them.
        near = stepper.with_candidates(scenes := cut(), crowd - 1).candidates
        assert isinstance(near, np.ndarray)
        frame = np.arange(len(near))[:, None, None]
        at = scenes.episode[frame], scenes.step[frame], scenes.places[frame, near]
        parents = np.where(graphs[(*at, scenes.places[..., None])], near, NOBODY)
        first = np.argsort(parents == NOBODY, axis=-1, kind="stable")[..., :width]
        step = stepper.run(scenes.window, scenes.outcome, np.take_along_axis(parents, first, -1))
        index, here = object_index(scenes)
        states[index] += step.change[here][:, order]

    list(map_on_cores(fill, _cuts(stepper, None)))
    return states[..., 0] if data.is_series else states


def steps(
    model: Model, data: Trajectories, frames: np.ndarray | None = None, *, past: bool = True
) -> Iterator[tuple[Scenes, Step]]:
    """Streams the steps from `frames [E, T]`, or from all, with their posteriors.

    Any lasting links are inferred from the `past` of each step, or else from the whole episode.
    """
    stepper = Stepper(model, data)
    return _steps(stepper, _cuts(stepper, frames, past))


def prepare(model: Model, data: Trajectories, extrapolate: bool) -> Trajectories:
    """`data` without its tracker's faults. Raises if it does not fit, unless `extrapolate`."""
    if not extrapolate:
        check(model, data)
    # A jump or a swap only spoils the past, and some models read none.
    return model.schema.clean(data, breaks=model.schema.window > 1)[0]


def check(model: Model, data: Trajectories) -> None:
    """Raises, and names the cause, if a sample shows that `data` is not of the model's world."""
    frames = _sample(model, data)
    if frames.any():
        episodes = np.flatnonzero(frames.any(1))
        some = data.replace(present=data.presence & np.any(frames[..., None], 1, keepdims=True))
        mismatch.check_ranges(model, data, frames, walls(model, data))
        # People pad an episode with any last frame, to get a forecast from the one before.
        frames[episodes, data.num_steps - 1 - data.live[episodes, ::-1].argmax(1)] = False
        some = model.schema.clean(some)[0]
        mismatch.check_errors(model, list(steps(model, some, frames, past=False)))


def follow(model: Model, data: Trajectories, episodes: np.ndarray, past: bool) -> np.ndarray:
    """`[E, T, cause, effect, 3]`, the `Window.links` of each step of `episodes [E]`.

    Without `past`, all three entries are given the whole episode.
    """
    if isinstance(model.causes, Smooth):
        links.require_fit(data)
        frames, share = np.zeros_like(data.live), model.causes.scales.share
        frames[episodes] = data.live[episodes]
        assert share is not None
        stepper = Stepper(model, data)

        def run(known: np.ndarray) -> Iterator[tuple[Scenes, Step]]:
            return _steps(stepper, _with_links(_cut(stepper, *np.nonzero(frames)), episodes, known))

        return partners.follow(run, episodes, (data.num_steps, data.num_objects), share, past)
    infer = links.follow if isinstance(model.causes, Linked) else regimes.follow
    return infer(model, data, episodes, walls(model, data), past)


def group_episodes(data: Trajectories, episodes: np.ndarray, crowd: int) -> list[np.ndarray]:
    """As many at a time as `follow` has room for."""
    stride = max(1, _LINKS_AT_ONCE // (data.num_steps * crowd**2))
    return [episodes[first : first + stride] for first in range(0, len(episodes), stride)]


def walls(model: Model, data: Trajectories) -> np.ndarray:
    """`[2, P]`, where positions stop in the arena of `data`, in common units."""
    if model.support.inset is None or data.bounds is None:
        return model.encoding.extent
    found = model.schema.corners(data) + model.support.inset
    require((found[0] <= found[1]).all(), "bounds is too small for the trained objects")
    return found


def object_index(scenes: Scenes) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The (episode, step, place) of the objects that are present, and their mask `[B, N]`."""
    here = np.asarray(scenes.window.present[:, -1])
    frame = np.nonzero(here)[0]
    return (scenes.episode[frame], scenes.step[frame], scenes.places[here]), here


def pair_index(scenes: Scenes, step: Step, chosen: np.ndarray) -> np.ndarray:
    """(episode, step, cause, effect) `[R, 4]` of the senders that are `chosen [B, N, K]`."""
    frame, effect, slot = np.unravel_index(np.flatnonzero(chosen), chosen.shape)
    ends = scenes.places[frame, step.senders[frame, effect, slot]], scenes.places[frame, effect]
    return np.stack([scenes.episode[frame], scenes.step[frame], *ends], 1)


def _last_states(data: Trajectories, episodes: slice = slice(None)) -> np.ndarray:
    return np.where(data.presence[episodes, :-1, :, None], data.states[episodes, :-1], 0)


def _sample(model: Model, data: Trajectories) -> np.ndarray:
    """`[E, T]`, frames spread evenly over the data."""
    frames, most = data.live, max(3, _CHECKED_OBJECTS // model.schema.crowd(data))
    # Each episode that is touched must be cleaned whole, and read whole if there are links.
    episodes = np.flatnonzero(frames.any(1))
    stride = min(len(episodes) // _CHECKED_EPISODES, int(frames.sum()) // most)
    frames[np.delete(episodes, slice(None, None, max(1, stride)))] = False
    live = np.flatnonzero(frames)[: most if model.has_links else None]
    frames[:] = False
    frames.flat[live[:: 1 + len(live) // most]] = True
    return frames


def _steps(stepper: Stepper, cuts: Iterator[Cut]) -> Iterator[tuple[Scenes, Step]]:
    return map_on_cores(lambda cut: (scenes := cut(), stepper(scenes)), cuts)


def _cuts(stepper: Stepper, frames: np.ndarray | None, past: bool = True) -> Iterator[Cut]:
    model, data = stepper.model, stepper.data
    seen = np.asarray(data.presence[:, :-1].any(-1))
    chosen = seen if frames is None else seen & frames
    if not model.has_links:
        yield from _cut(stepper, *np.nonzero(chosen))
        return
    for group in group_episodes(data, np.flatnonzero(chosen.any(1)), stepper.crowd):
        found, (index, step) = follow(model, data, group, past), np.nonzero(chosen[group])
        yield from _with_links(_cut(stepper, group[index], step), group, found)


def _cut(stepper: Stepper, episode: np.ndarray, step: np.ndarray) -> Iterator[Cut]:
    model, data, size = stepper.model, stepper.data, stepper.frames
    cut = model.schema.cutter(data, walls=walls(model, data), crowd=stepper.crowd)
    for start in range(0, len(step), size):
        yield functools.partial(cut, episode[start : start + size], step[start : start + size])


def _with_links(cuts: Iterator[Cut], episodes: np.ndarray, found: np.ndarray) -> Iterator[Cut]:
    def linked(cut: Cut) -> Scenes:
        scenes = cut()
        known = found[np.searchsorted(episodes, scenes.episode), scenes.step]
        return scenes._replace(window=scenes.window._replace(links=known))

    return (functools.partial(linked, cut) for cut in cuts)
