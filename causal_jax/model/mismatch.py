"""Signs that data is not of the world that a model was trained on. Each raises an `InputError`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model.observations import changes, observe
from causal_jax.model.schema import Scenes, Variables
from causal_jax.model.smoothing import slope
from causal_jax.model.space import nearest, wrap
from causal_jax.model.support import measures

if TYPE_CHECKING:
    from causal_jax.model.model import Model, Step

_ADVICE = "; check the units, train on such data, or allow extrapolation (--extrapolate)"
_TOLERATED = 0.5  # The share of states that may lie outside. They are marked, and counted.
_ENOUGH = 100  # Object-steps, to judge a whole file by.


def check_ranges(
    model: Model,
    data: Trajectories,
    frames: np.ndarray,
    walls: np.ndarray,
    tolerated: float = _TOLERATED,
) -> None:
    """Names a feature that lies far outside its trained range in too many of `frames [E, T]`."""
    schema, crowd = model.schema, model.schema.crowd(data)
    episode, step = np.nonzero(frames)
    for scenes in schema.scenes(data, episode, step, len(step) + 1, walls=walls, crowd=crowd):
        seen, here = observe(schema, scenes.window), np.ravel(scenes.window.present[:, -1])
        outside = model.support.outside(schema, seen, walls)[here]
        if schema.variables:
            _check_series(schema.variables, np.asarray(outside[:, 0]), here, tolerated)
        if outside.any(1).mean() > tolerated:
            worst, features = outside.sum(0).argmax(), schema.modelled
            names = [schema.names[i] for i in features]
            names += [f"the step in {schema.names[i]}" for i in schema.position]
            names += [f"action {i}" for i in range(schema.actions)]
            values = measures(seen)[here, worst]
            ends = np.array(
                [values.min(), values.max(), *model.support.bounds(schema, walls)[0][:, worst]]
            )
            if worst < len(features):
                ends = ends / schema.space.scale[worst] + schema.origin[features[worst]]
            text = "{} runs from {:.6g} to {:.6g}, far outside the trained {:.6g} to {:.6g}"
            require(False, text.format(names[worst], *ends) + _ADVICE)
        points = np.asarray(seen.state[:, np.array(schema.layout.position, int)])
        if points.size:
            framed = points.reshape(len(step), crowd, -1)
            near = nearest(framed, here.reshape(-1, crowd), 1, schema.period)
            offsets = wrap(np.take_along_axis(framed, near, 1) - framed, schema.period)
            spacing = np.linalg.norm(offsets, axis=-1).ravel()[here & (near.ravel() != NOBODY)]
            require(
                len(spacing) < _ENOUGH or np.median(spacing) >= model.support.closest / 2,
                "objects are far closer together than any in training" + _ADVICE,
            )


def _check_series(
    variables: Variables, outside: np.ndarray, here: np.ndarray, tolerated: float
) -> None:
    """`outside` is of the rows that are `here [M]`. One series in other units spoils the rest."""
    place = np.flatnonzero(here) % len(variables.unit)
    share = np.bincount(place, outside) / np.bincount(place).clip(1)
    if share.max(initial=0) > tolerated:
        i = int(share.argmax())
        low, high = variables.origin[i] + np.array([-1, 1]) * variables.unit[i]
        name = variables.names[i] if variables.names else i
        text = f"the series {name!r} lies far outside its trained {low:.6g} to {high:.6g}"
        require(False, text + _ADVICE)


def check_errors(model: Model, results: Sequence[tuple[Scenes, Step]]) -> None:
    """Names another frame rate, or else errors that are far above those on held-out data."""
    schema, flights, moves, excess = model.schema, [], [], []
    tolerated = 0.3 + 1.3 * model.support.error
    for scenes, step in results:
        assert step.posterior is not None
        seen, known = observe(schema, scenes.window), np.ravel(step.posterior.known)
        moved = changes(schema, scenes.window, seen, scenes.outcome)[0][known, 0]
        flights.append(seen.flight[known])
        moves.append((moved + seen.correction[known])[:, np.array(schema.layout.position, int)])
        error, change = (
            np.square(x).sum(-1) for x in (step.posterior.error, step.posterior.change)
        )
        excess.append(np.stack([error, change], -1).reshape(-1, 2)[known & seen.ready])
    if sum(map(len, excess)) < _ENOUGH:
        return
    if schema.layout.velocity and any(map(np.any, flights)):
        ratio = slope(np.concatenate(flights).ravel(), np.concatenate(moves).ravel())
        require(
            0.8 < ratio < 1.25 or np.isinf(tolerated),
            f"for their velocity, objects move {ratio:.3g} times as far in a step as in training; "
            "use the frame rate and the unit of velocity of the training data" + _ADVICE,
        )
    error, change = np.concatenate(excess).astype(float).T
    over = error - min(tolerated, 1e6) * change
    require(
        over.sum() <= 3 * np.linalg.norm(over),
        f"the model's error on this data is {error.sum() / (change.sum() or 1):.2g} of that of a "
        f"linear forecast, against {model.support.error:.2g} on its own held-out data; the units, "
        "the frame rate or the objects differ" + _ADVICE,
    )
