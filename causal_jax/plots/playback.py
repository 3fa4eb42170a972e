"""Stretches of a recording and their edges, packed small for the page's player."""

import base64
import gzip
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from causal_jax.data.trajectories import Trajectories
from causal_jax.model import predictions
from causal_jax.model.model import Model
from causal_jax.model.space import wrap
from causal_jax.plots.stage import find_half_gap, name_steps, to_plane

# What one page holds: object-steps, candidate pairs for one step, stretches and packed bytes.
_MOST_ROWS, _MOST_PAIRS, _MOST_STRETCHES, _MOST_BYTES = 400_000, 4_000_000, 1000, 5_000_000
_LEAST_STEPS = 20  # Sooner than cut each stretch shorter, some are left out.
_LEVELS, _STRENGTHS = 2**16, 32  # To which positions and influences are rounded.
_MOST_SIGNALS, _GAP_FRAMES = 8, 20
_MOTION = 2  # Steps on each side, over which the direction of motion is taken.


class View(NamedTuple):
    """How to draw a recording's objects. Features are indices into its states."""

    position: Sequence[int]
    scale: np.ndarray  # [2], from the first two of those to distances, with y upwards
    period: np.ndarray  # [2], in those distances, or zero
    unit: str = ""
    heading: tuple[int, float] | None = None  # A feature, and its factor to anticlockwise radians.


class Stretch(TypedDict):
    title: str
    packed: str


def pack(content: object) -> str:
    """JSON, gzipped and in base 64. Nothing in that can end a script or start a tag."""
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def held_out_spans(
    model: Model, files: Sequence[Trajectories]
) -> Iterator[tuple[Trajectories, int, list[tuple[int, range]]]]:
    """Each file that has any, the number of episodes before it, and its (episode, steps)."""
    first = 0
    for data in files:
        spans = [
            (episode - first, range(start, stop))
            for episode, start, stop in model.report["held_out"]
            if 0 <= episode - first < data.num_episodes
        ]
        if spans:
            yield data, first, spans
        first += data.num_episodes


def pack_held_out(
    model: Model, files: Sequence[Trajectories], y_down: bool
) -> tuple[list[Stretch], str]:
    """The held-out stretches, and a sentence on any part of them that there is no room for."""
    spans, stretches = model.report["held_out"], list[Stretch]()
    size = shown = 0
    for stretch, steps in _stream(model, files, y_down):
        size += len(stretch["packed"])
        if stretches and size > _MOST_BYTES:
            break
        stretches.append(stretch)
        shown += steps
    total = sum(stop - start for _, start, stop in spans)
    note = (
        f"To keep this page small, it holds {shown:,} of the {total:,} held-out steps, from "
        f"{len(stretches):,} of {len(spans):,} stretches. causal-jax predict lists every edge."
    )
    return stretches, note * (shown < total)


def _stream(
    model: Model, files: Sequence[Trajectories], y_down: bool
) -> Iterator[tuple[Stretch, int]]:
    for data, first, spans in held_out_spans(model, files):
        crowd, share = model.schema.crowd(data), len(spans) / len(model.report["held_out"])
        room = share * min(_MOST_ROWS, _MOST_PAIRS / model.count_parents(crowd)) / crowd
        count = max(1, int(min(len(spans), share * _MOST_STRETCHES, room / _LEAST_STEPS)))
        spans = [spans[i * len(spans) // count] for i in range(count)]
        if sum(len(steps) for _, steps in spans) > room:
            spans = [(episode, steps[: max(2, int(room / count))]) for episode, steps in spans]
        frames = np.zeros((data.num_episodes, data.num_steps), bool)
        for episode, steps in spans:
            frames[episode, steps] = True
        pieces = list(predictions.edge_list(model, data, frames, True))
        found = np.concatenate([x.pairs for x in pieces])
        influence = np.concatenate([x.influence for x in pieces])
        view, true = _view(model, data, y_down), data.true_edges()
        true = None if true is None else true[frames[true[:, 0], true[:, 1]]]
        seen = model.schema.clean(data, breaks=False)[0]  # A lost detection would set the scale.
        for episode, steps in spans:
            mine = slice(*np.searchsorted(found[:, 0], [episode, episode + 1]))
            panels = {"found": found[mine]} | ({} if true is None else {"true": true})
            stretch = pack_stretch(seen, episode, steps, view, panels, influence[mine], first)
            yield stretch, len(steps)


def _view(model: Model, data: Trajectories, y_down: bool) -> View:
    schema, space, axes = model.schema, model.schema.space, list(model.schema.layout.position[:2])
    columns = schema.columns(data)[schema.modelled]
    scale, period = np.ones(2), np.zeros(2)
    scale[: len(axes)], period[: len(axes)] = space.scale[axes], schema.period[:2]
    flip, heading = np.array([1, -1 if y_down else 1]), None
    if space.heading is not None:
        heading = int(columns[space.heading]), float(space.scale[space.heading] * flip[1])
    unit = "m" if space.kind == "geographic" else "pixels" if y_down else ""
    return View(columns[axes].tolist(), scale * flip, period, unit, heading)


def pack_stretch(
    data: Trajectories,
    episode: int,
    steps: range,
    view: View,
    panels: Mapping[str, np.ndarray],
    influence: np.ndarray | None = None,
    first_episode: int = 0,
) -> Stretch:
    """Rows of objects and of edges, as columns of differences that the page sums up again.

    Args:
      data, episode, steps: what to pack.
      view: how to draw it.
      panels: a title and (episode, step, cause, effect) `[K, 4]` for each set of edges.
      influence: `[K]`, of the first panel's edges.
      first_episode: the number of the first episode in `data`.
    """
    present, states = data.presence[episode, steps], data.states[episode, steps].astype(float)
    states[~present] = 0
    ids = (
        np.arange(data.num_objects) if data.object_ids is None else data.object_ids[episode, steps]
    )
    ids = np.broadcast_to(ids, present.shape)
    step, place = np.nonzero(present)
    order = np.lexsort((step, ids[step, place]))
    step, place = step[order], place[order]
    known, firsts, who = np.unique(ids[step, place], return_index=True, return_inverse=True)
    types = np.broadcast_to(0 if data.types is None else data.types, data.states.shape[0:3:2])
    shown = types[episode, place[firsts]]
    labels = [data.type_names[i] if data.type_names else f"type {i}" for i in shown]
    kinds, kind = np.unique(labels, return_inverse=True)
    numbers = name_steps(data, episode, steps)
    content: dict[str, object] = {
        "numbers": numbers,
        "names": [data.object_names[i] if data.object_names else str(i) for i in known],
        "types": kind.tolist(),
        "typeNames": kinds.tolist(),
        "signals": _signals(data, episode, steps),
    }
    columns = {"who": who, "step": step}
    if data.is_series and not len(view.position):
        values = states[step, place, 0]
        low, high = (f.reduceat(values, firsts) for f in (np.minimum, np.maximum))
        columns["value"] = (values - low[who]) / np.where(high > low, high - low, 1)[who] * _LEVELS
        content |= {"low": low.tolist(), "quantum": ((high - low) / _LEVELS).tolist()}
    else:
        points = to_plane(states[..., list(view.position)]) * view.scale
        path, every = points[step, place], slice(None, None, 1 + len(steps) // _GAP_FRAMES)
        path = path - path.min(0, initial=np.inf)
        quantum = path.max(initial=0) / _LEVELS or 1.0
        angle = states[step, place, view.heading[0]] * view.heading[1] if view.heading else None
        heading = _headings(path, who * (len(steps) + _MOTION) + step, view.period, angle)
        columns |= {"x": path[:, 0] / quantum, "y": path[:, 1] / quantum, "heading": heading}
        content["space"] = {
            "quantum": quantum,
            "radius": (find_half_gap(points[every], present[every]) or 0) / quantum,
            "period": (view.period / quantum).tolist(),
            "unit": view.unit,
            "axes": len(view.position),
        }

    def rows(edges: np.ndarray, sizes: np.ndarray | None) -> dict[str, object]:
        inside = (edges[:, 0] == episode) & (steps[0] <= edges[:, 1]) & (edges[:, 1] <= steps[-1])
        inside &= (edges[:, 1] - steps[0]) % steps.step == 0
        when, ends = (edges[inside, 1] - steps[0]) // steps.step, edges[inside, 2:]
        both = present[when[:, None], ends].all(1)
        cause, effect = np.searchsorted(known, ids[when[:, None], ends][both]).T
        size = np.ones(len(cause)) if sizes is None else np.nan_to_num(sizes[inside][both])
        largest, order = float(size.max(initial=0)) or 1.0, np.lexsort((when[both], effect, cause))
        levels = np.sqrt(size / largest) * _STRENGTHS
        found = {"cause": cause, "effect": effect, "step": when[both], "strength": levels}
        return {
            "rows": _differences({name: x[order] for name, x in found.items()}),
            "levels": _STRENGTHS,
            "largest": None if sizes is None else largest,
        }

    content["rows"] = _differences(columns)
    content["panels"] = [
        {"title": title, **rows(edges, None if i else influence)}
        for i, (title, edges) in enumerate(panels.items())
    ]
    name = data.episode_names[episode] if data.episode_names else first_episode + episode
    return {"title": f"{name}: steps {numbers[0]} to {numbers[-1]}", "packed": pack(content)}


def _differences(columns: Mapping[str, np.ndarray]) -> dict[str, list[int]]:
    return {
        name: np.diff(np.rint(x).astype(int), prepend=0).tolist() for name, x in columns.items()
    }


def _headings(
    path: np.ndarray, clock: np.ndarray, period: np.ndarray, angle: np.ndarray | None
) -> np.ndarray:
    """`[R]` degrees from 0 to 360, or -1 at rest. `clock` counts steps, and skips between tracks.

    A recorded `angle` may start from any direction, so it is turned to agree with the motion.
    """
    before, after = (
        clock.searchsorted(clock - _MOTION),
        clock.searchsorted(clock + _MOTION, "right"),
    )
    motion = np.asarray(wrap(path[after - 1] - path[before], period)) @ [1, 1j]
    if angle is not None:
        motion = np.exp(1j * (angle + np.angle(motion @ np.exp(-1j * angle))))
    return np.where(motion == 0, -1, np.degrees(np.angle(motion)) % 360)


def _signals(data: Trajectories, episode: int, steps: range) -> list[dict[str, object]]:
    """The first columns of a shared action, and the reward."""
    found = []
    if data.actions is not None and data.actions.ndim == 3:
        for i, values in enumerate(data.actions[episode, steps].T[:_MOST_SIGNALS]):
            found.append((data.action_names[i] if data.action_names else f"action {i}", values))
    kinds = ["action"] * len(found) + ["reward"]
    if data.rewards is not None:
        found.append(("reward", data.rewards[episode, steps]))
    return [
        {"name": name, "kind": kind, "values": [float(f"{x:.4g}") for x in np.nan_to_num(values)]}
        for (name, values), kind in zip(found, kinds, strict=False)
    ]
