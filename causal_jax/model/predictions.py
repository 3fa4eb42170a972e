"""A model run over recordings, a bounded number of frames at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories, require_room
from causal_jax.model import links, mismatch, partners, regimes
from causal_jax.model.factored import Factored
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.linked import Linked
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.observations import observe
from causal_jax.model.schema import Outcome, Scenes, Window
from causal_jax.model.smooth import Smooth
from causal_jax.model.space import nearest
from causal_jax.training.devices import map_on_cores, on_accelerator, tile_size

if TYPE_CHECKING:
    from causal_jax.model.model import Model, Step

_PAIRS_AT_ONCE, _ACCELERATED = 2**14, 16
_MOST_COMPARED = 1024  # Objects. Among more, a tree on the host finds neighbours sooner.
_LEAN_FROM = 2**20  # Object-steps, from which it pays to compile code that gives g alone.
_CHECKED_OBJECTS = 20_000
_LINKS_AT_ONCE = 2**20  # Pairs, each for one step.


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
    present = data.presence[:, :-1]
    probs[..., range(count), range(count)] = posteriors[..., range(count), range(count)] = present
    states, in_range = _last_states(data), np.zeros(shape, bool)
    actions = np.zeros(shape, np.float32) if model.schema.actions else None
    rewards = np.zeros(shape[:2], np.float32) if model.has_rewards else None
    ends, pushes = np.zeros(shape[:2], np.float32) if model.terminates else None, None
    if isinstance(model.causes, Mechanisms | Factored) and model.schema.actions:
        pushes = np.zeros((*shape, model.causes.actions), np.float32)
    data = prepare(model, data, extrapolate)

    def fill(scenes: Scenes) -> None:
        step = _judge(model, data, scenes)
        assert step.posterior is not None
        listed = np.asarray(step.senders != NOBODY)
        at, here = object_index(scenes)
        frame = np.arange(len(listed))[:, None, None]
        first = (scenes.episode.astype(int) * data.num_steps + scenes.step)[frame] * count
        pairs = (first + scenes.places[frame, step.senders]) * count + scenes.places[..., None]
        pairs = pairs[listed]
        probs.put(pairs, step.edge_probs[listed])
        influence.put(pairs, step.influence[listed])
        posteriors.put(pairs, step.posterior.edge_probs[listed])
        states[at] += step.change[here][:, np.argsort(model.schema.columns(data))]
        in_range[at] = step.in_range[here]
        if actions is not None:
            actions[at] = step.action_probs[here]
        if pushes is not None and step.action_influence is not None:
            pushes[at] = step.action_influence[here]
        if rewards is not None:
            rewards[scenes.episode, scenes.step] = step.reward
        if ends is not None:
            ends[scenes.episode, scenes.step] = step.termination

    list(map_on_cores(fill, _scenes(model, data, None)))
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

    def find(scenes: Scenes) -> Edges:
        step = _run(model, _with_candidates(model, data, scenes), lean=lean)
        on = np.asarray(step.edge_probs >= 0.5)
        pairs = pair_index(scenes, step, on)
        order = np.lexsort(pairs.T[::-1])
        values = (np.asarray(x[on][order]) for x in (step.edge_probs, step.influence))
        return Edges(pairs[order], next(values), next(values), int((~step.in_range).sum()))

    return map_on_cores(find, _scenes(model, data, frames))


def next_states(
    model: Model, data: Trajectories, graphs: np.ndarray, extrapolate: bool
) -> np.ndarray:
    graphs = np.asarray(data.replace(graphs=graphs).graphs) & ~np.eye(data.num_objects, dtype=bool)
    states, data = _last_states(data), prepare(model, data, extrapolate=True)
    if not extrapolate:
        mismatch.check_ranges(model, data, _sample(model, data), walls(model, data))
    crowd = model.schema.crowd(data)
    width = max(model.count_candidates(crowd), min(graphs.sum(2).max(), crowd - 1))
    for scenes in _scenes(model, data, None):
        # Parents first, and nearest first among them.
        near = _with_candidates(model, data, scenes, crowd - 1).window.candidates
        assert isinstance(near, np.ndarray)
        frame = np.arange(len(near))[:, None, None]
        at = scenes.episode[frame], scenes.step[frame], scenes.places[frame, near]
        parents = np.where(graphs[(*at, scenes.places[..., None])], near, NOBODY)
        first = np.argsort(parents == NOBODY, axis=-1, kind="stable")[..., :width]
        step = _run(model, scenes, np.take_along_axis(parents, first, -1))
        index, here = object_index(scenes)
        states[index] += step.change[here][:, np.argsort(model.schema.columns(data))]
    return states[..., 0] if data.is_series else states


def steps(
    model: Model, data: Trajectories, frames: np.ndarray | None = None, *, past: bool = True
) -> Iterator[tuple[Scenes, Step]]:
    """Streams the steps from `frames [E, T]`, or from all, with their posteriors.

    Any lasting links are inferred from the `past` of each step, or else from the whole episode.
    """
    return map_on_cores(lambda x: (x, _judge(model, data, x)), _scenes(model, data, frames, past))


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

        def run(known: np.ndarray) -> Iterator[tuple[Scenes, Step]]:
            scenes = _with_links(_cut(model, data, *np.nonzero(frames)), episodes, known)
            return map_on_cores(lambda x: (x, _judge(model, data, x)), scenes)

        return partners.follow(run, episodes, (data.num_steps, data.num_objects), share, past)
    infer = links.follow if isinstance(model.causes, Linked) else regimes.follow
    return infer(model, data, episodes, walls(model, data), past)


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
    frame, effect, _ = np.nonzero(chosen)
    ends = scenes.places[frame, step.senders[chosen]], scenes.places[frame, effect]
    return np.stack([scenes.episode[frame], scenes.step[frame], *ends], 1)


def _last_states(data: Trajectories) -> np.ndarray:
    return np.where(data.presence[:, :-1, :, None], data.states[:, :-1], 0)


def _sample(model: Model, data: Trajectories) -> np.ndarray:
    """`[E, T]`, frames spread evenly over the data."""
    live, most = np.flatnonzero(data.live), max(3, _CHECKED_OBJECTS // model.schema.crowd(data))
    if model.has_links:  # Each episode that is touched must be read whole.
        live = live[:most]
    frames = np.zeros((data.num_episodes, data.num_steps), bool)
    frames.flat[live[:: 1 + len(live) // most]] = True
    return frames


def _scenes(
    model: Model, data: Trajectories, frames: np.ndarray | None, past: bool = True
) -> Iterator[Scenes]:
    crowd, seen = model.schema.crowd(data), np.asarray(data.presence[:, :-1].any(-1))
    chosen = seen if frames is None else seen & frames
    if not model.has_links:
        yield from _cut(model, data, *np.nonzero(chosen))
        return
    episodes = np.flatnonzero(chosen.any(1))
    stride = max(1, _LINKS_AT_ONCE // (data.num_steps * crowd**2))
    for first in range(0, len(episodes), stride):
        group = episodes[first : first + stride]
        found, (index, step) = follow(model, data, group, past), np.nonzero(chosen[group])
        yield from _with_links(_cut(model, data, group[index], step), group, found)


def _cut(
    model: Model, data: Trajectories, episode: np.ndarray, step: np.ndarray
) -> Iterator[Scenes]:
    crowd = model.schema.crowd(data)
    size = _count_frames(model, crowd)
    return model.schema.scenes(data, episode, step, size, walls=walls(model, data), crowd=crowd)


def _with_links(cut: Iterator[Scenes], episodes: np.ndarray, found: np.ndarray) -> Iterator[Scenes]:
    for scenes in cut:
        known = found[np.searchsorted(episodes, scenes.episode), scenes.step]
        yield scenes._replace(window=scenes.window._replace(links=known))


def _count_frames(model: Model, crowd: int) -> int:
    return max(
        1, tile_size(_PAIRS_AT_ONCE, _ACCELERATED) // (crowd * model.count_candidates(crowd))
    )


def _with_candidates(
    model: Model, data: Trajectories, scenes: Scenes, count: int | None = None
) -> Scenes:
    schema, scene = model.schema, scenes.places.shape
    if schema.variables and not count:  # Each series has its own fixed candidates.
        return scenes
    plain = not isinstance(model.causes, Gated) or type(model.causes.networks) is Networks
    if on_accelerator() and plain and scene[1] <= _MOST_COMPARED and not count:
        return scenes  # The step looks for them itself.
    seen = observe(schema, scenes.window)
    points = np.asarray(seen.state[:, np.array(schema.layout.position, int)])
    points, ready = points.reshape(*scene, points.shape[1]), np.reshape(seen.ready, scene)
    near = nearest(points, ready, count or model.count_candidates(scene[1]), schema.period)
    if isinstance(model.causes, Gated):
        near = model.causes.networks.restrict(data, scenes, near, model.causes.candidates)
    return scenes._replace(window=scenes.window._replace(candidates=near))


def _judge(model: Model, data: Trajectories, scenes: Scenes) -> Step:
    step = _run(model, _with_candidates(model, data, scenes))
    if not model.chains:
        return step
    # Again among the parents alone, so that no other object leaks in.
    parents = np.where(step.edge_probs >= 0.5, step.senders, NOBODY)
    again = _run(model, scenes._replace(window=scenes.window._replace(candidates=parents)))
    assert step.posterior is not None and again.posterior is not None
    posterior = step.posterior._replace(error=again.posterior.error)
    forecasts = {name: getattr(again, name) for name in ("change", "reward", "termination")}
    return step._replace(**forecasts, posterior=posterior)


def _run(model: Model, scenes: Scenes, graph: np.ndarray | None = None, lean: bool = False) -> Step:
    """The step as NumPy arrays. Frames are padded to one size, so that it compiles once."""
    size, crowd = scenes.places.shape
    rows = np.arange(_count_frames(model, crowd)) % size
    inputs = scenes.window._replace(walls=None), scenes.outcome, graph  # type: ignore[arg-type]
    window, outcome, graph = jax.tree.map(lambda x: x[rows], inputs)
    window = window._replace(walls=np.float32(scenes.window.walls))
    step = _edges_alone(model, window) if lean else _step(model, window, graph, outcome)
    return jax.tree.map(lambda x: x[:size], jax.device_get(step))


@jax.jit
def _step(model: Model, window: Window, graph: jax.Array | None, outcome: Outcome) -> Step:
    step = model.step(window, graph, outcome=outcome)
    assert step.posterior is not None
    return step._replace(posterior=step.posterior._replace(noise=None))  # type: ignore[arg-type]


@jax.jit
def _edges_alone(model: Model, window: Window) -> Step:
    step = model.step(window)
    return step._replace(change=step.change[..., :0], reward=None, termination=None)
