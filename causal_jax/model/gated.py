"""Gated causes: each is on or off in a step, as the present state decides. A collision is one."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.data.trajectories import Trajectories
from causal_jax.model import chains
from causal_jax.model.causes import Causes, Weighted
from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.model.networks import OWN_EVENTS, Effects
from causal_jax.model.outlines import outlined
from causal_jax.model.schema import Scenes
from causal_jax.model.slots import Slots, closest_approach, describe, pair_slots, wall_slots
from causal_jax.training.layers import Params, in_tiles, init_params, length

# Effects far below this variance are not worth an edge. Without it, edges are switched on to patch
# the own term's small errors.
VARIANCE_FLOOR = 1e-3


@dataclasses.dataclass(frozen=True)
class Networks:
    """g and f. Either may be swapped for any module with the same inputs and outputs."""

    shape: Shape
    graph: nn.Module
    dynamics: nn.Module

    def count_slots(self, candidates: int) -> int:
        return candidates + bool(self.shape.actions) + self.shape.axes + OWN_EVENTS

    def init(self, rng: np.random.Generator, batch: Batch) -> Params:
        def init(key: jax.Array) -> Params:
            slots, keys = describe(batch, self.shape), jax.random.split(key)
            return {
                "graph": self.graph.init(keys[0], slots, batch.valid),
                "dynamics": self.dynamics.init(keys[1], slots),
            }

        return init_params(init, rng)

    def restrict(
        self, data: Trajectories, scenes: Scenes, near: np.ndarray, trained: int
    ) -> np.ndarray:
        """Those of the candidates `near [B, N, K]` to show networks `trained` on so many."""
        return near

    def pairs(self, params: Params, own: Nodes, senders: Nodes) -> tuple[jax.Array, Effects]:
        """Log-odds and effects of pairs alone."""
        own, senders = outlined(params, own, senders)
        logits, effects = self._apply(params, {"parents": pair_slots(own, senders)}, True)
        return logits["pairs"], effects["parents"]

    def walls(self, params: Params, own: Nodes, senders: Nodes) -> tuple[jax.Array, Effects]:
        """The same of the walls."""
        own, senders = outlined(params, own, senders)
        slots = {"parents": pair_slots(own, senders), "walls": wall_slots(own)}
        logits, effects = self._apply(params, slots, True)
        return logits["walls"], effects["walls"]

    def causes(self, params: Params, batch: Batch) -> Causes:
        own, senders = outlined(params, batch.own, batch.senders)
        slots = describe(batch.replace(own=own, senders=senders), self.shape)
        logits, effects = self._apply(params, slots, jnp.asarray(batch.valid))
        kinds = [kind for kind in ("parents", "action", "walls", "own") if kind in slots]
        valid = {"parents": batch.valid, "walls": np.array(self.shape.walled)[:, None]}

        def stacked(values: list) -> jax.Array:
            shapes = (logits[kind].shape for kind in kinds)
            return jnp.concatenate(list(map(jnp.broadcast_to, values, shapes)))

        return Causes(
            logits=stacked([logits[kind] for kind in kinds]),
            pair_logits=logits["pairs"],
            prior_logits=stacked([slots[kind].prior_logits for kind in kinds]),
            valid=stacked([valid.get(kind, True) for kind in kinds]),
            effects=jax.tree.map(lambda *x: jnp.concatenate(x, 1), *(effects[k] for k in kinds)),
            base=Effects(effects["always"].mean, effects["always"].variance + VARIANCE_FLOOR),
        )

    def __call__(self, params: Params, batch: Batch) -> Causes | Weighted:
        return in_tiles(functools.partial(_call, type(self).causes, self, params), batch)

    def _apply(
        self, params: Params, slots: dict[str, Slots], valid: jax.Array | bool
    ) -> tuple[dict[str, jax.Array], dict[str, Effects]]:
        valid = jnp.broadcast_to(valid, slots["parents"].features.shape[1:])
        logits = self.graph.apply(params["graph"], slots, valid)
        return logits, self.dynamics.apply(params["dynamics"], slots)  # type: ignore[return-value]


class Gated(struct.PyTreeNode):
    """Networks with their weights.

    Attributes:
      params: the weights.
      networks: g and f.
      candidates: K, how many of an object's nearest neighbours may act on it directly.
      units: None unless it follows chains within a step.
      contact: None, or how close a pair must pass, in this step or the last, to have an edge.
    """

    params: Params
    networks: Networks = struct.field(pytree_node=False)
    candidates: int = struct.field(pytree_node=False)
    units: chains.Kinematics | None = None
    contact: float | None = None

    def __call__(self, batch: Batch, senders: jax.Array | None = None) -> Causes | Weighted:
        """Chains are followed in whole frames, whose `senders` are as in `chains.follow`."""
        causes = self.networks(self.params, batch)
        if isinstance(causes, Weighted):
            return causes
        if self.units is not None and senders is not None:
            kind, shape = type(self.networks), self.networks.shape
            pairs, walls = (
                functools.partial(_call, method, self.networks, self.params)
                for method in (kind.pairs, kind.walls)
            )
            causes = chains.follow(pairs, walls, shape, batch, senders, causes, self.units)
        if self.contact is not None:
            near = passing_distance(batch) <= self.contact
            causes = causes._replace(valid=causes.valid.at[: len(near)].min(near))
        return causes

    def log_likelihood(self, batch: Batch) -> jax.Array:
        """`[B]`, per number and up to a constant, of the forecast under a heavy-tailed error."""
        causes = self(batch)
        return -0.5 * jnp.log1p(jnp.square(causes.predict(causes.expected) - batch.change).mean(0))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call[Result](method: Callable[..., Result], networks: Networks, *inputs: object) -> Result:
    """Flax is slow to trace. This way, all programs with batches of one shape share a trace."""
    return method(networks, *inputs)


def passing_distance(batch: Batch) -> jax.Array:
    """`[K, B]`, how close each pair passes in free flight, in the last step or the next."""
    return length(closest_approach(batch.own, batch.senders, since=-1.0))[0]
