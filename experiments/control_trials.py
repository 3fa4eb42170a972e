"""The measurements of `experiments.control`. Each takes a seed, and returns its figures."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.analysis.scores import precision_recall
from causal_jax.training.devices import host_rng
from causal_jax.training.regression import fit_mlp

_TRIALS, _HORIZON, _WARM_UP = 200, 10, 20
_BATCH, _GROWN = 2000, 1_000_000
_BUDGETS = 4000, 16_000  # Updates of the MLP.
_EPISODE = 100  # Steps, in the pusher task.
_PLAYED, _PLANS = 24, 15


def _keys(seed: int) -> Any:
    return jax.random.split(jax.random.key(seed), 4)


def whatif(env: envs.HardSpheres, seed: int) -> dict[str, Any]:
    """A random disc gets a fresh random velocity. The true simulator, with the recording's own
    noise, says what follows."""
    data_key, key, test_key, trial_key = _keys(seed)
    model = cj.discover(cj.simulate(env, data_key), key)
    test, rng = cj.simulate(env, test_key, _TRIALS, _WARM_UP + _HORIZON), host_rng(trial_key)
    test = test.replace(
        states=test.states[:, _WARM_UP:],
        actions=None if test.actions is None else test.actions[:, _WARM_UP:],
        **dict.fromkeys(("rewards", "graphs", "action_graphs")),
    )
    learned, true = control.Learned(model, test, extrapolate=True), control.Simulated(env)
    counts, errors = np.zeros(3), np.zeros((2, 2))
    for episode in range(_TRIALS):
        disc, velocity = rng.integers(env.num_objects), rng.uniform(-env.speed, env.speed, 2)
        changes = [
            control.Set(0, disc, name, v) for name, v in zip(("vx", "vy"), velocity, strict=True)
        ]
        ours, truth = (
            control.counterfactual(world, test, *changes, episode=episode)
            for world in (learned, true)
        )
        said, real = (set(result.affected) - {disc} for result in (ours, truth))
        counts += len(said & real), len(said), len(real)
        actions = None if test.actions is None else test.actions[episode]
        start = test.states[episode, 0]
        plain = control.rollout(learned, key, start, *changes, steps=_HORIZON, actions=actions)
        for row, states in zip(errors, (ours.counterfactual.states[0], plain.states), strict=True):
            gaps = np.linalg.norm((states - truth.counterfactual.states[0])[1:, :, :2], axis=-1)
            row += gaps.sum(), gaps[:, list(truth.affected)].sum()
    return {
        **precision_recall(counts[0], counts[1], counts[0], counts[2]),
        "others_affected": counts[2] / _TRIALS,
        "error_ratio": errors[0, 0] / errors[1, 0],
        "error_ratio_of_affected": errors[0, 1] / errors[1, 1],
    }


def grow(
    world: control.Dynamics, real: control.Transitions, key: jax.Array, count: int, shuffle: bool
) -> control.Transitions:
    """`count` distinct transitions that are not among the `real` ones."""
    seen, parts, rng = {state.tobytes() for state in real.state}, [], host_rng(key)
    for attempt in range(20 * count // _BATCH):
        rows = np.resize(rng.permutation(len(real.state)), _BATCH)
        batch = jax.tree.map(lambda x: x[rows], real)  # noqa: B023
        new, kept = jax.device_get(
            control.augment(world, jax.random.fold_in(key, attempt), batch, shuffle=shuffle)
        )
        fresh = list({new.state[i].tobytes(): i for i in np.flatnonzero(kept)}.items())
        chosen = np.array([i for code, i in fresh if code not in seen], int)
        seen.update(code for code, _ in fresh)
        parts.append(jax.tree.map(lambda x: x[chosen], new))  # noqa: B023
        if sum(len(part.state) for part in parts) >= count:
            break
    return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


def confirm(env: envs.Env, real: control.Transitions, new: control.Transitions) -> dict[str, Any]:
    """The share of `new` that the simulator reproduces, to 1% of each feature's typical change."""
    tolerance = 0.01 * np.sqrt(np.mean((real.next_state - real.state) ** 2, (0, 1)))

    def check(one: control.Transitions) -> tuple[jax.Array, jax.Array]:
        true = env.step(jax.random.key(0), one.state, one.action)
        return (
            abs(true.state - one.next_state) <= tolerance
        ).all(), true.graph.sum() > env.num_objects

    right, interacts = map(np.asarray, jax.lax.map(check, new, batch_size=100))
    return {
        "distinct": len(right),
        "confirmed": right.mean(),
        "with_interaction": interacts.mean(),
        "confirmed_with_interaction": right[interacts].mean(),
    }


def augmentation(env: envs.Env, seed: int) -> dict[str, Any]:
    """New transitions from 2,000 recorded ones, on which alone g is trained."""
    data_key, key, grow_key, _ = _keys(seed)
    data = cj.simulate(env, data_key, 2000 // _EPISODE, _EPISODE)
    world = control.Learned(cj.discover(data, key), data, extrapolate=True)
    real = control.transitions(world, data)
    return confirm(env, real, grow(world, real, grow_key, 100_000, shuffle=False))


def efficiency(size: int, graph: str | None, seed: int) -> dict[str, Any]:
    """The held-out error of an MLP model of the pusher task, from `size` real transitions and
    those that a `learned` or `true` graph adds. It is a share of that of predicting no change."""
    env, (data_key, key, test_key, grow_key) = envs.Pusher(), _keys(seed)
    data, true = cj.simulate(env, data_key, size // _EPISODE, _EPISODE), control.Simulated(env)
    train, report = control.transitions(true, data), {}
    if graph:
        world = (
            true
            if graph == "true"
            else control.Learned(cj.discover(data, key), data, extrapolate=True)
        )
        new = grow(world, train, grow_key, _GROWN, shuffle=True)
        report = {
            "confirmed": confirm(env, train, jax.tree.map(lambda x: x[:20_000], new))["confirmed"]
        }
        train = jax.tree.map(lambda *x: np.concatenate(x), train, new)

    def table(part: control.Transitions) -> tuple[np.ndarray, np.ndarray]:
        flat = part.state.reshape(len(part.state), -1)
        return np.concatenate([flat, part.action], 1), part.next_state.reshape(flat.shape) - flat

    x, y = table(control.transitions(true, cj.simulate(env, test_key, 500, _EPISODE)))
    # Yet more real data picks the budget and stops early, which helps whatever overfits.
    validation = x[:2500], y[:2500]
    fit = functools.partial(fit_mlp, *table(train), host_rng(key), width=192, validation=validation)
    fits = [fit(updates=updates) for updates in _BUDGETS]
    mlp = min(fits, key=lambda mlp: np.square(mlp(validation[0]) - validation[1]).sum())
    return {
        **report,
        "error": float(((mlp(x[2500:]) - y[2500:]) ** 2).sum() / (y[2500:] ** 2).sum()),
    }


def explore(env: envs.Env, key: jax.Array, episodes: int) -> cj.Trajectories:
    """Random actions, each held as long as the planner holds one, so that its speeds are seen."""
    world, hold = control.Simulated(env), control.Planner.hold

    def episode(key: jax.Array) -> tuple[control.Rollout, jax.Array]:
        first_key, action_key = jax.random.split(key)
        moves = jax.random.uniform(action_key, (_EPISODE // hold, env.action_size), minval=-1)
        actions = jnp.repeat(moves, hold, 0)
        return control.rollout(world, key, env.init(first_key), actions=actions), actions

    result, actions = jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(key, episodes)))
    known: dict[str, Any] = {"types": env.types, "bounds": env.bounds}
    return cj.Trajectories(
        result.states, env.feature_names, actions=actions, rewards=result.rewards, **known
    )


def planning(variant: str, seed: int) -> dict[str, Any]:
    """Mean returns from the same first states, with 4 bystanders as in training and with 12."""
    data_key, key, play_key, _ = _keys(seed)
    model = None
    if variant != "true":  # Rollouts compound f's errors, so it trains four times as long.
        config = cj.DiscoverConfig(variant=variant, updates=20_000)
        model = cj.discover(explore(envs.Pusher(), data_key, 2048), key, config)
    report = {}
    for bystanders in (4, 12):
        env = envs.Pusher(2 + bystanders)

        def goal(state: jax.Array, action: jax.Array, after: jax.Array) -> jax.Array:
            return -jnp.linalg.norm(after[1, :2] / env.side - 0.5)  # noqa: B023

        scene = cj.simulate(env, key, 1, 1)
        planners: dict[str, control.Planner | None] = {}
        if model is None:
            planners = {"random": None, "true": control.Planner(control.Simulated(env))}
        else:
            planners[variant] = control.Planner(control.Learned(model, scene, goal))
        if model is not None and variant == "default":
            planners["learned_reward"] = control.Planner(control.Learned(model, scene))
        for name, planner in planners.items():
            episode = jax.jit(functools.partial(play, env, planner))
            returns = [float(episode(k)) for k in jax.random.split(play_key, _PLAYED)]
            report[f"{name}_{bystanders}"] = returns
    return report


def planning_by_default(seed: int) -> dict[str, float]:
    """Mean returns among 12 bystanders, after default training on 1,024 episodes with 4."""
    data_key, key, play_key, _ = _keys(seed)
    model, env = cj.discover(explore(envs.Pusher(), data_key, 1024), key), envs.Pusher(14)
    worlds = control.Learned(model, cj.simulate(env, key, 1, 1)), control.Simulated(env)
    planners = dict(zip(("ours", "true"), map(control.Planner, worlds), strict=True))
    keys = jax.random.split(play_key, _PLAYED)
    return {
        name: float(jax.lax.map(functools.partial(play, env, planner), keys).mean())
        for name, planner in (planners | {"random": None}).items()
    }


def play(env: envs.Env, planner: control.Planner | None, key: jax.Array) -> jax.Array:
    """The return of one episode in the true world. With no planner, actions are random."""
    world, (first_key, key) = control.Simulated(env), jax.random.split(key)
    moves, hold = control.Planner.moves, control.Planner.hold

    def move(carry: tuple, key: jax.Array) -> tuple[tuple, jax.Array]:
        state, plan = carry
        actions = jax.random.uniform(key, (hold, env.action_size), minval=-1)
        if planner is not None:
            plan = planner(key, state, plan)
            actions = jnp.repeat(plan[:1], hold, 0)
        result = control.rollout(world, key, state, actions=actions)
        return (result.states[-1], plan), jnp.asarray(result.rewards).sum()

    start = env.init(first_key), jnp.zeros((moves, env.action_size))
    return jax.lax.scan(move, start, jax.random.split(key, _PLANS))[1].sum()
