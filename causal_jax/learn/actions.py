"""Two traits of environments with actions, each recognised from which objects are surprised."""

import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.table import Sample, Table
from causal_jax.model.encoding import Encoding
from causal_jax.model.schema import Schema

_POINTS = 0.1  # The correlation of being nearest to the point with being surprised.
_SIGMAS, _CLOSE = 8.0, 0.1  # The latter is a quantile of the distance between neighbours.


def recognise_traits(sample: Sample, schema: Schema, encoding: Encoding) -> Encoding:
    """With its `pointer` and `in_turn`."""
    if not schema.actions or not schema.layout.position:
        return encoding
    table = Table.encode(sample, schema, encoding)
    size = np.linalg.norm(table.change, axis=1)
    surprise = np.log1p(size / (0.1 * size[table.usable].mean() + 1e-9))
    place = table.identities.ravel() % table.crowd
    usual = np.bincount(place, surprise * table.usable) / np.bincount(place, table.usable).clip(1)
    surprise = (surprise - usual[place]) * table.usable
    return encoding.replace(
        pointer=_find_pointer(sample, schema, encoding, surprise),
        in_turn=_move_in_turn(table, np.asarray(sample.seen.types), surprise),
    )


def _find_pointer(
    sample: Sample, schema: Schema, encoding: Encoding, surprise: np.ndarray
) -> np.ndarray | None:
    """The action may be a point, in the units of position or with its range over the arena."""
    action, axes = np.asarray(sample.seen.action), len(schema.layout.position)
    ready, crowd = np.asarray(sample.seen.ready), sample.identities.shape[1]
    if schema.actions != axes or not np.ptp(action[ready], 0).all():
        return None
    origin, gain = (
        schema.locate(np.zeros(axes)),
        np.ptp(encoding.extent, 0) / np.ptp(action[ready], 0),
    )
    options = [
        np.stack([origin, schema.space.scale[list(schema.layout.position)]]),
        np.stack([encoding.extent[0] - gain * action[ready].min(0), gain]),
    ]

    def score(pointer: np.ndarray) -> float:
        offset = pointer[0] + pointer[1] * action - sample.seen.state[:, schema.layout.position]
        distance = np.where(ready, np.linalg.norm(offset, axis=1), np.inf).reshape(-1, crowd)
        nearest = (distance == distance.min(1, keepdims=True)).ravel()[ready]
        return float(
            np.cov(nearest, surprise[ready])[0, 1] / (nearest.std() * surprise.std() + 1e-9)
        )

    best = max(options, key=score)
    return np.asarray(best, np.float32) if score(best) > _POINTS else None


def _move_in_turn(table: Table, types: np.ndarray, surprise: np.ndarray) -> bool:
    """Whether an object meets earlier ones where they end up, and later ones where they start."""
    rows = np.flatnonzero(table.usable & (table.senders[:, 0] != NOBODY))
    rows = rows[types[rows] == types[table.senders[rows, 0]]]
    if not len(rows):
        return False
    other, flight = table.senders[rows, 0], np.asarray(table.nodes.flight)
    offset = table.offsets(rows)[:, 0]
    close = np.quantile(np.linalg.norm(offset, axis=1), _CLOSE) + 1e-9
    late, early = (
        np.exp(-np.square((offset - flight[rows] + moved) / close).sum(1))
        for moved in (flight[other], 0)
    )
    evidence = surprise[rows] * np.sign(rows - other) * (late - early)
    return bool(evidence.sum() > _SIGMAS * np.linalg.norm(evidence))
