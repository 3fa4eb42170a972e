"""Which types of object the action moves, judged on held-out data.

A gate cannot tell: the action's slot may serve as a spare term for an object that ignores the
action, and a wall's slot may carry the action's effect on one that it steers.
"""

import numpy as np

from causal_jax.analysis.verdict import SIGMAS, Evidence
from causal_jax.learn.corpus import Corpus
from causal_jax.learn.table import Table

_NOTABLE = 0.1  # Of a type's squared error.
_LEAST_ROWS = 200


def find_moved_types(corpus: Corpus, evidence: Evidence) -> np.ndarray | None:
    """`[types]`: 1 if the action moves that type, 0 if it does not, and NaN if that is unclear.

    Each type in turn is given the actions of other steps, where no other object acts on it. None
    unless there are several types and the action clearly moves one.
    """
    held_out, model = evidence.held_out, evidence.fit.model
    schema, rows = model.schema, held_out.rows
    if not schema.actions or not schema.type_names:
        return None
    sample = corpus.read(schema, held_out.table.frames, held_out.table.candidates, corpus.held_out)
    real, moved = np.square(evidence.errors).sum(1), np.full(len(schema.type_names), np.nan)
    errors = held_out.score(held_out.causes, held_out.table.alone()).errors
    alone = np.isclose(errors, evidence.errors, atol=1e-5).all(1)
    for kind in range(len(moved)):
        if (mine := alone & (held_out.types == kind)).sum() < _LEAST_ROWS:
            continue
        action = np.array(sample.seen.action)
        action[rows[mine]] = action[np.random.default_rng(kind).permutation(rows[mine])]
        shuffled = sample._replace(seen=sample.seen._replace(action=action))
        table = Table.encode(shuffled, schema, model.encoding).alone()
        other = np.square(held_out.score(held_out.causes, table).errors).sum(1)
        rise, notable = held_out.mean(mine * (other - real)), _NOTABLE * np.mean(mine * other)
        if rise.sigmas > SIGMAS and rise.value > notable:
            moved[kind] = 1
        elif rise.value + 2 * rise.standard_error < notable:
            moved[kind] = 0
    return moved if (moved == 1).any() else None
