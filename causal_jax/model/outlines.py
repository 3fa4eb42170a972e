"""Objects of other sizes and shapes, shown to networks as the objects that those were trained on.

An outline is a box with rounded corners, which covers discs and squares. It is two lengths: how
much further it reaches along an axis than the trained object did, and half of its flat side. Both
are linear in an object's attributes, so each type has its own. Only a model that started from
another has outlines.
"""

import jax
import jax.numpy as jnp

from causal_jax.model.encoding import Nodes
from causal_jax.training.layers import Params, length

_APART = 1e-3  # Overlapping outlines keep this much of their offset, so that it has a direction.


def show_senders(params: Params, own: Nodes, senders: Nodes) -> Nodes:
    """Moves each sender to where the trained objects would have the same gap and direction.

    `params["graph"]["outlines"]`, if there is one, has a `kernel [2, X]` and a `bias [2, 1]`.
    """
    if "outlines" not in params["graph"]:
        return senders
    # They are found by search. Gradient steps are too coarse for the border of a contact.
    outlines = jax.lax.stop_gradient(params["graph"]["outlines"])
    both = (outlines["kernel"][..., None, None] * (own.attributes + senders.attributes)).sum(1)
    growth, flat = both + 2 * outlines["bias"][..., None]
    offset = own.position - senders.position
    beyond = offset - (1 - _APART) * jnp.clip(offset, -flat, flat)
    distance = jnp.maximum(length(beyond) + flat - growth, _APART)
    return senders._replace(position=own.position - distance * beyond / length(beyond))
