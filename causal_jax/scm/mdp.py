"""A finite MDP as a time-series model, by inverse CDF (thesis 3.1)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from causal_jax.data.errors import require
from causal_jax.scm.model import SCM
from causal_jax.scm.series import TimeSeries

_STATE, _ACTION, _REWARD, _POLICY = range(4)  # The policy takes a node for each of its entries.


def from_mdp(
    start: ArrayLike,
    transitions: ArrayLike,
    rewards: ArrayLike,
    policy: ArrayLike | None = None,
    update: Callable[..., jax.Array] | None = None,
) -> TimeSeries:
    """The variables `state`, `action` and `reward`, each driven by uniform noise.

    Args:
      start: `[S]`, the chances of the first state.
      transitions: `[S, A, S]`, those of the next state.
      rewards: `[S, A, S]`. `reward[t]` is earned on the way into `state[t]`, and is 0 at first.
      policy: `[S, A]`, the chances of each action. Without one, actions are pure noise.
      update: from (policy, state, action, reward, next state) to the next policy. Its entries are
        then variables too, named like `policy_0_1`.
    """
    start, moves, payoffs = (jnp.asarray(x, float) for x in (start, transitions, rewards))
    require(
        moves.ndim == 3 and payoffs.shape == moves.shape and start.shape * 2 == moves.shape[::2],
        "start, transitions and rewards must have shapes [S], [S, A, S] and [S, A, S]",
    )
    shape = moves.shape[:2]
    table = jnp.full(shape, 1 / shape[1]) if policy is None else jnp.asarray(policy, float)
    require(table.shape == shape, f"the policy must have shape {list(shape)}")
    for name, chances in (("start", start), ("transitions", moves), ("policy", table)):
        sums_to_one = np.allclose(chances.sum(-1), 1, atol=1e-4)
        require(sums_to_one and chances.min() >= 0, f"{name} must hold chances that sum to 1")
    entries = [f"policy_{s}_{a}" for s, a in np.ndindex(shape)] if update else []
    names = ["state", "action", "reward", *entries]
    size = len(names)

    def act(parents: jax.Array, noise: jax.Array) -> jax.Array:
        current = parents[_POLICY:].reshape(shape) if update else table
        return _inverse_cdf(current[parents[_STATE].astype(int)], noise)

    def first(_: None, inputs: jax.Array, noise: jax.Array) -> jax.Array:
        values = [_inverse_cdf(start, noise[_STATE]), act(inputs[:, _ACTION], noise[_ACTION]), 0]
        return jnp.concatenate([jnp.array(values, float), table.ravel()[: len(entries)]])

    def later(_: None, inputs: jax.Array, noise: jax.Array) -> jax.Array:
        before, now, noise = inputs[:size, size:], inputs[size:, size:], noise[size:]
        state, action, arrived = (x.astype(int) for x in (*before[:2], now[_STATE]))
        values = [
            _inverse_cdf(moves[state[_STATE], action[_STATE]], noise[_STATE]),
            act(now[:, _ACTION], noise[_ACTION]),
            payoffs[state[_REWARD], action[_REWARD], arrived[_REWARD]],
        ]
        learned = jnp.zeros(0)
        if update:  # Each entry is computed from its own parents, so that `do` can cut them.
            old = before[_POLICY:].T.reshape(size, *shape)
            new = jax.vmap(update)(old, state, action, now[_REWARD], arrived)
            learned = new.reshape(size, -1)[_POLICY:].diagonal()
        return jnp.concatenate([jnp.zeros(size), jnp.array(values, float), learned])

    within, across = np.zeros((2, size, size), bool)
    within[_STATE, _ACTION] = policy is not None or update is not None
    within[_POLICY:, _ACTION] = True
    opening = SCM.create(within.copy(), first, jax.random.uniform, names=names)
    within[_STATE, _REWARD] = within[[_STATE, _REWARD], _POLICY:] = True
    across[:_REWARD, [_STATE, _REWARD]] = across[:, _POLICY:] = True
    across[_REWARD] = False
    graph = np.block([[np.zeros_like(across), across], [np.zeros_like(across), within]])
    both = [*(f"{name}_before" for name in names), *names]
    return TimeSeries(opening, SCM.create(graph, later, jax.random.uniform, names=both))


def _inverse_cdf(chances: jax.Array, uniform: jax.Array) -> jax.Array:
    ends = jnp.cumsum(chances)
    return (uniform * ends[-1] >= ends[:-1]).sum()
