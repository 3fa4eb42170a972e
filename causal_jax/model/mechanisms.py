"""Series: each variable has a mechanism of its own, which reads its parents at their lags.

    change_j = sum_s w_js . curves(x_s) + sum_s,t v_jst x_s x_t + mlp_j(x)

A *source* is a variable or a column of the action, and a *slot* x_s is one source at one lag,
standardised. A source that does not act is held at zero, which is its mean.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.data.trajectories import NOBODY
from causal_jax.model.causes import MAX_LOGIT, Weighted
from causal_jax.model.schema import Window
from causal_jax.training.layers import Array, Params, namespace
from causal_jax.training.regression import Mlp

CURVES = 7
_BENT_WITHIN = 5.0  # Deviations. Farther out, only the straight line goes on.


class Sources(struct.PyTreeNode):
    """How the N variables, in the schema's units, and the A columns of the action are scaled.

    Attributes:
      centre, spread: `[N + A]`. A constant has an infinite spread.
      persistence: `[N]`, each variable's correlation with itself a step earlier.
    """

    centre: np.ndarray
    spread: np.ndarray
    persistence: np.ndarray

    def read(self, window: Window, unit: Array | float) -> tuple[Array, Array]:
        """Every slot `[B, A + W N]`, and whether it is recorded. The action is first, then lag 1.

        A gap takes the nearest recorded value, faded towards the mean.
        """
        xp, count = namespace(window.states), len(self.persistence)
        values = ((window.states / unit)[:, ::-1, :, 0] - self.centre[:count]) / self.spread[:count]
        present, lags = window.present[:, ::-1], np.arange(values.shape[1])
        filled, far = 0 * values, xp.full(values.shape, len(lags))
        for lag in lags:
            distance = abs(lags - lag)[:, None]
            nearer = present[:, lag, None] & (distance < far)
            filled = xp.where(nearer, values[:, lag, None] * self.persistence**distance, filled)
            far = xp.where(nearer, distance, far)
        # One action for all is the first variable's, and one for each is all of them in a row.
        action = window.action.reshape(len(values), -1)[:, : len(self.centre) - count]
        action = (action - self.centre[count:]) / self.spread[count:]
        slots = xp.concatenate([action, filled.reshape(len(values), -1)], 1).astype(np.float32)
        always = xp.ones(action.shape, bool)
        return slots, xp.concatenate([always, present.reshape(len(values), -1)], 1)


def curves(x: Array) -> Array:
    """`[CURVES, ...]`: a constant, `x` itself, and bends of it."""
    xp = namespace(x)
    near = xp.clip(x, -_BENT_WITHIN, _BENT_WITHIN)
    square = near * near
    bends = square, xp.tanh(2 * x), xp.exp(-square), square * near / 3, xp.sin(2 * near)
    return xp.stack([xp.ones_like(x), x, *bends])


class Mechanisms(struct.PyTreeNode):
    """M effects: the N variables, and then the reward if there is one.

    Attributes:
      params: `bias [M]`, `curves [M, CURVES, S]`, `products [M, S, S]`, each effect's `network`,
        and its `gain [M]`.
      sources: their scales.
      slots: `[M, S]`, what each effect reads, as indices into `Sources.read`.
      owners: `[M, S]`, the gate of each slot: a parent's place in `senders`, then the action's
        columns from `parents` on, or `NOBODY` for a slot that is always read.
      senders: `[N, K]`, each variable's likeliest causes, with its parents first.
      logits: `[N, K + 1]`, that each of them acts, and last that the action does.
      sizes: `[N, K]`, the influence that those which are no parents would have.
      alone, noise: `[N]`, the deviation of the error from the own past alone, and from all slots.
      rates, shares: `[N, P]`, for each parent that acts only in stretches: the probability that a
        step draws afresh whether it does, and how often it then does. Otherwise zero.
      rewards: their mean and deviation, or empty.
      parents: P, the most that any variable has.
      switches: whether any acts only in stretches.
    """

    params: dict
    sources: Sources
    slots: np.ndarray
    owners: np.ndarray
    senders: np.ndarray
    logits: np.ndarray
    sizes: np.ndarray
    alone: np.ndarray
    noise: np.ndarray
    rates: np.ndarray
    shares: np.ndarray
    rewards: np.ndarray
    width: int = struct.field(pytree_node=False)
    parents: int = struct.field(pytree_node=False)
    switches: bool = struct.field(pytree_node=False)

    @property
    def candidates(self) -> int:
        return self.senders.shape[1]

    @property
    def has_reward(self) -> bool:
        return bool(len(self.rewards))

    def __call__(
        self, window: Window, unit: Array | float, near: Array | None, blocked: Array | None
    ) -> tuple[jax.Array, Weighted]:
        """The senders `[K, B N]` as rows, and the causes. For the arguments, see `Model.step`."""
        (size, count), parents = window.types.shape, self.parents
        senders = jnp.asarray(self.senders)
        listed = find_listed(senders, size, near, blocked)
        present = window.present[:, -1]
        valid = listed & present[:, senders] & present[..., None]
        logits = later = jnp.broadcast_to(self.logits, (size, *self.logits.shape))
        if window.links is not None:
            odds = jax.scipy.special.logit(window.links).clip(-MAX_LOGIT, MAX_LOGIT).swapaxes(1, 2)
            logits, later = (
                logits.at[..., :parents].min(jnp.where(self.rates > 0, odds[..., i], MAX_LOGIT))
                for i in (0, 2)
            )
        slots = self.sources.read(window, unit)[0]
        whole, without = self.leave_out(slots)
        moves = abs(whole[:, :count, None] - without[:, :count]) / self.alone[:, None]
        sizes = (
            jnp.broadcast_to(self.sizes, valid.shape).at[..., :parents].add(moves[..., :parents])
        )
        # A parent that was not recorded at this step has no edge, but its earlier values count.
        unseen = (listed & ~valid & (logits[..., :-1] >= 0))[..., :parents]

        def predict(active: jax.Array) -> jax.Array:
            gates = (active[:parents].T.reshape(size, count, parents) > 0) | unseen
            gates = jnp.pad(gates, [(0, 0), (0, 0), (0, self.actions)], constant_values=True)
            change = self.forecast(slots, gates)[:, :count]
            spread = self.sources.spread[:count]
            return (change * jnp.where(jnp.isinf(spread), 0, spread)).reshape(1, -1)

        usable = batch_last(jnp.concatenate([valid, present[..., None]], -1))
        causes = Weighted(
            logits=batch_last(logits),
            valid=usable,
            expected=usable & (batch_last(logits) >= 0),
            predict=predict,
            influence=batch_last(jax.nn.sigmoid(logits) * jnp.pad(sizes, [(0, 0), (0, 0), (0, 1)])),
            later_logits=batch_last(later),
            action_influence=batch_last(moves[..., parents:]) if self.actions else None,
            reward=self.rewards[0] + self.rewards[1] * whole[:, -1] if self.has_reward else None,
        )
        return sender_rows(senders, valid), causes

    def forecast(self, slots: Array, gates: Array) -> jax.Array:
        """Standardised effects `[B, M]`, from all `slots` and the `gates [B, N, P + A]`."""
        spare = [(0, 0), (0, len(self.slots) - gates.shape[1]), (0, 1)]
        gates = jnp.pad(gates, spare, constant_values=True)
        on = gates[:, np.arange(len(self.slots))[:, None], self.owners].transpose(1, 2, 0)
        x, params = on * jnp.asarray(slots).T[self.slots], self.params
        terms = (params["curves"].swapaxes(0, 1)[..., None] * on * curves(x)).sum((0, 2))
        pairs = (x * jnp.matmul(params["products"], x, precision="highest")).sum(1)
        rest = params["gain"][:, None] * networks(params["network"], x, self.width)
        return (params["bias"][:, None] + terms + pairs + rest).T

    def leave_out(self, slots: Array) -> tuple[jax.Array, jax.Array]:
        """The `forecast [B, M]` with all gates open, and `[B, M, P + A]` with each one shut."""
        count = self.parents + self.actions
        shape = (len(slots), len(self.senders), count)
        found = jax.lax.map(
            lambda shut: self.forecast(slots, jnp.broadcast_to(jnp.arange(count) != shut, shape)),
            jnp.arange(-1, count),
        )
        return found[0], found[1:].transpose(1, 2, 0)

    @property
    def actions(self) -> int:
        return len(self.sources.centre) - len(self.senders)


def find_listed(senders: Array, size: int, near: Array | None, blocked: Array | None) -> jax.Array:
    """`[B, N, K]`, which of the `senders [N, K]` are among those `near`, or are not `blocked`."""
    if near is not None:
        return jnp.asarray(senders[..., None] == near[:, :, None]).any(-1)
    if blocked is not None:
        return ~jnp.asarray(blocked)[:, senders, np.arange(len(senders))[:, None]]
    return jnp.ones((size, *senders.shape), bool)


def batch_last(x: Array) -> jax.Array:
    """From `[B, N, K]` to `[K, B N]`."""
    return jnp.reshape(x, (x.shape[0] * x.shape[1], x.shape[2])).T


def sender_rows(senders: Array, valid: Array) -> jax.Array:
    """`[K, B N]`: the `senders [N, K]` as rows where they are `valid [B, N, K]`."""
    first = (np.arange(len(valid)) * len(senders))[:, None, None]
    return batch_last(jnp.where(valid, first + senders, NOBODY))


def networks(params: Params, x: Array, width: int) -> jax.Array:
    """Each effect's own network, from `[M, S, B]` to `[M, B]`."""
    near = jnp.clip(x, -_BENT_WITHIN, _BENT_WITHIN)
    return jnp.asarray(jax.vmap(Mlp(width, 1).apply)(params, near))[:, 0]
