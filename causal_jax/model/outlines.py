"""Objects of other sizes and shapes, shown to networks as the objects that those were trained on.

An outline is a box with rounded corners, which covers discs and squares. It is four numbers: how
much further it reaches along an axis than the trained object did, half of its flat side, how far
from a wall it stops, in typical displacements, and a clearance, by which it is shown further from
whoever it moves away from. All are linear in an object's attributes, so each type has its own.
Only a model that started from another has outlines.
"""

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.model.encoding import Nodes
from causal_jax.training.layers import Params, dot, length

NUMBERS = 4

Layer = dict[str, np.ndarray]  # A kernel and a bias.

_APART = 1e-3  # Overlapping outlines keep this much of their offset, so that it has a direction.


def outlined(params: Params, own: Nodes, senders: Nodes) -> tuple[Nodes, Nodes]:
    """Moves senders and walls to where the trained objects would have the same gap to them.

    `params["graph"]["outlines"]`, if there is one, has a `kernel [4, X]` and a `bias [4, 1]`.
    """
    if "outlines" not in params["graph"]:
        return own, senders
    # They are found by search. Gradient steps are too coarse for the border of a contact.
    outlines = jax.lax.stop_gradient(params["graph"]["outlines"])
    mine, theirs = (
        (outlines["kernel"][..., None, None] * x.attributes).sum(1) + outlines["bias"][..., None]
        for x in (own, senders)
    )
    growth, flat, _, clearance = mine + theirs
    offset = own.position - senders.position
    beyond = offset - (1 - _APART) * jnp.clip(offset, -flat, flat)
    distance = jnp.maximum(length(beyond) + flat - growth, _APART)
    distance += clearance * (dot(beyond, own.flight - senders.flight) >= 0)
    position = own.position - distance * beyond / length(beyond)
    return own._replace(gap=own.gap - mine[2]), senders._replace(position=position)


def with_outlines(params: Params, outlines: Layer | None) -> Params:
    """The weights with these outlines, or as they are if there are none."""
    return {**params, "graph": {**params["graph"], "outlines": outlines}} if outlines else params
