"""g, which says which causes act, and f, which says what each one does."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from causal_jax.model.encoding import Shape
from causal_jax.model.slots import Slots
from causal_jax.training.layers import Array, Dense, join

OWN_EVENTS = 2  # Slots for whatever an object does by itself now and then.


class Effects(NamedTuple):
    """Additive terms of the encoded change, `[D, S, B]` each."""

    mean: jax.Array
    variance: jax.Array


class Gate(nn.Module):
    """The log-odds `[heads * S, B]` that each slot acts, and the hidden units behind them."""

    width: int
    heads: int = 1

    @nn.compact
    def __call__(self, slots: Slots) -> tuple[jax.Array, jax.Array]:
        x = join(slots.features, slots.cues)
        # Contacts begin at sharp borders, which smooth units take very long to steepen into.
        borders = nn.soft_sign(20 * Dense(self.width // 3)(x))
        hidden = nn.silu(Dense(self.width)(join(x, borders)))
        hidden = nn.silu(Dense(self.width)(hidden))
        logits = 3 * Dense(self.heads, name="last")(hidden) - 4
        return logits.reshape(-1, logits.shape[-1]), hidden


class Context(nn.Module):
    """Corrects each candidate's log-odds for the others, as "follow the nearest one" needs."""

    width: int

    @nn.compact
    def __call__(self, slots: Slots, hidden: jax.Array, valid: Array) -> jax.Array:
        own = Dense(self.width)(join(hidden, slots.features))
        best = jnp.where(valid, own, -10).max(1, keepdims=True)
        rank = jnp.atleast_2d(slots.prior_logits)[None] + 4  # With positions, by distance.
        x = join(own, best, nn.soft_sign(10 * (own - best)), rank)
        return 3 * Dense(1, name="last")(nn.silu(Dense(2 * self.width)(x)))[0]


class Effect(nn.Module):
    """What each slot adds to the change when it acts."""

    shape: Shape
    width: int
    heads: int = 1

    @nn.compact
    def __call__(self, slots: Slots) -> Effects:
        size, vectors, directions = self.shape.changes, self.shape.vectors, len(slots.basis)
        hidden = nn.silu(Dense(self.width)(slots.features))
        hidden = nn.silu(Dense(self.width)(hidden))
        outputs = Dense((2 * size + vectors * directions) * self.heads, name="last")(
            join(hidden, slots.features)
        )
        outputs = outputs.reshape(-1, self.heads * outputs.shape[1], outputs.shape[2])
        mean, spread, weights = jnp.split(outputs, [size, 2 * size])
        if vectors:
            weights = weights.reshape(vectors, directions, 1, *weights.shape[1:])
            turned = jnp.asarray(sum(weights[:, i] * slots.basis[i] for i in range(directions)))
            turned = turned.reshape(-1, *turned.shape[2:])
            mean = jnp.concatenate([turned + 0.3 * mean[: len(turned)], mean[len(turned) :]])
        return Effects(mean, jnp.exp(jnp.clip(2 * spread, -20, 10)))


class GraphNetwork(nn.Module):
    """g: log-odds `[S, B]` for the slots of each kind, and under `pairs` without context."""

    width: int

    @nn.compact
    def __call__(self, slots: dict[str, Slots], valid: Array) -> dict[str, jax.Array]:
        pairs, hidden = Gate(self.width, name="parents")(slots["parents"])
        context = Context(8)(slots["parents"], jax.lax.stop_gradient(hidden), valid)
        logits = {"pairs": pairs, "parents": jax.lax.stop_gradient(pairs) + context}
        for kind in sorted(slots.keys() - {"parents"}):
            logits[kind], _ = Gate(self.width // 2, _heads(kind), name=kind)(slots[kind])
        return logits


class DynamicsNetwork(nn.Module):
    """f: the effect of the slots of each kind, and under `always` the object's ungated term."""

    shape: Shape
    width: int

    @nn.compact
    def __call__(self, slots: dict[str, Slots]) -> dict[str, Effects]:
        effects = {}
        if "own" in slots:
            effects["always"] = Effect(self.shape, self.width, name="always")(slots["own"])
        for kind, described in slots.items():
            width = self.width if kind == "parents" else self.width // 2
            effects[kind] = Effect(self.shape, width, _heads(kind), name=kind)(described)
        return effects


def _heads(kind: str) -> int:
    return OWN_EVENTS if kind == "own" else 1
