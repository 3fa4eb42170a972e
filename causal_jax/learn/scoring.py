"""A model's forecasts on a table, as its step would make them without chains."""

import jax
import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch
from causal_jax.model.gated import Gated
from causal_jax.model.model import Model
from causal_jax.model.smooth import Smooth


def within_reach(model: Model, table: Table) -> Table:
    """The table without the senders that the model's step would leave out."""
    distance = np.linalg.norm(table.offsets(np.arange(len(table.senders))), axis=-1)
    far = distance * model.encoding.length > model.support.reach
    return table.with_senders(np.where(far, NOBODY, table.senders))


def read_types(model: Model, table: Table) -> np.ndarray:
    """`[M]`, each row's index into the schema's `type_names`, or 0 if it has none."""
    count, first = len(model.schema.type_names), len(model.schema.layout.other)
    one_hot = np.asarray(table.nodes.attributes)[:, first : first + count]
    return one_hot.argmax(1) if count else np.zeros(len(one_hot), int)


@jax.jit
def score(causes: Gated | Smooth, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The log-likelihood `[B]` and the errors `[D, B]`, in one program to save compiling two."""
    found = causes(batch)
    return causes.log_likelihood(batch), -found.predict(found.expected) + batch.change
