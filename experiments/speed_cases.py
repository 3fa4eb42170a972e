"""The public functions that `experiments.speed` times. Each case builds its call from `Inputs`."""

import dataclasses
import functools
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import causal_jax as cj
from causal_jax import control, meta, scm
from causal_jax.training.log import CHUNK
from experiments.processes import seconds


@dataclasses.dataclass
class Inputs:
    """Made only when a case asks, and off its clock."""

    scale: int
    folder: Path
    scratch: Path

    @property
    def key(self) -> jax.Array:
        return jax.random.key(2)

    @functools.cached_property
    def data(self) -> cj.Trajectories:
        return cj.load(self.folder / f"{self.scale}.npz")

    @property
    def model(self) -> cj.Model:
        return cj.load_model(self.folder / "gas")

    @functools.cached_property
    def task(self) -> tuple[control.Learned, cj.Trajectories]:
        """The learned pusher, and an episode of 40 steps at scale 1."""
        data = cj.simulate(cj.envs.Pusher(), self.key, 1, 40 * self.scale)
        return control.Learned(cj.load_model(self.folder / "pusher"), data, extrapolate=True), data

    @property
    def pairs(self) -> list[np.ndarray]:
        """Both ends of each transition."""
        return [x.reshape(-1, 15, 4) for x in (self.data.states[:, :-1], self.data.states[:, 1:])]


def _rollout(x: Inputs) -> Callable[[], Any]:
    world, data = x.task
    assert data.actions is not None
    return partial(control.rollout, world, x.key, data.states[0, 0], actions=data.actions[0])


def _augment(x: Inputs) -> Callable[[], Any]:
    world = control.Learned(x.model, x.data)
    batch = jax.tree.map(lambda part: part[: 500 * x.scale], control.transitions(world, x.data))
    return partial(control.augment, world, x.key, batch)


def _evaluate_agent(x: Inputs) -> Callable[[], Any]:
    agent, sizes = meta.train(x.key, meta.AgentConfig(episodes=1)), (3000 * x.scale, 200 * x.scale)
    return partial(meta.evaluate, agent, x.key, episodes=sizes[0], bayes_episodes=sizes[1])


def _animate(x: Inputs) -> Callable[[], Any]:
    edges, steps = {"true": np.asarray(x.data.true_edges())}, range(20 * x.scale)
    return partial(cj.plots.animate, x.scratch / "a.gif", x.data, edges, steps=steps)


def _edges(model: cj.Model, data: cj.Trajectories) -> Any:
    return list(model.edges(data))


CASES: dict[str, Callable[[Inputs], Callable[[], Any]]] = {
    "cj.simulate": lambda x: partial(cj.simulate, cj.HardSpheres(), x.key, 128 * x.scale),
    "cj.save": lambda x: partial(cj.save, x.data, x.scratch / "a.npz", overwrite=True),
    "cj.load": lambda x: partial(cj.load, x.folder / f"{x.scale}.csv"),
    "cj.discover": lambda x: partial(
        cj.discover, x.data, x.key, cj.DiscoverConfig(updates=1000, candidates=4)
    ),
    "cj.evaluate": lambda x: partial(cj.evaluate, x.model, x.data),
    "model.predict": lambda x: partial(x.model.predict, x.data),
    "model.edges": lambda x: partial(_edges, x.model, x.data),
    "model.next_states": lambda x: partial(x.model.next_states, x.data, np.asarray(x.data.graphs)),
    "control.rollout": _rollout,
    "control.counterfactual": lambda x: partial(
        control.counterfactual, *x.task, control.Remove(5, 0)
    ),
    "control.trace": lambda x: partial(control.trace, *x.task, step=40 * x.scale - 1),
    "control.action_effects": lambda x: partial(control.action_effects, *x.task, horizon=20),
    "control.augment": _augment,
    "control.Planner": lambda x: partial(
        control.Planner(x.task[0], samples=32 * x.scale), x.key, x.task[1].states[0, 0]
    ),
    "scm.sample": lambda x: partial(
        scm.linear_gaussian(np.eye(9, k=1)).sample, x.key, 10**5 * x.scale
    ),
    "scm.static_graph": lambda x: partial(scm.static_graph, *x.pairs),
    "meta.train": lambda x: partial(meta.train, x.key, meta.AgentConfig(episodes=6400 * x.scale)),
    "meta.evaluate": _evaluate_agent,
    "plots.animate": _animate,
}


def against_the_floor(folder: Path) -> str:
    """An update of the default learner, against the time that its matrix products alone need."""
    stamps, config = list[float](), cj.DiscoverConfig(updates=1000, candidates=4)
    data, key = cj.load(folder / "10.npz"), jax.random.key(0)
    model = cj.discover(data, key, config, observe=lambda _: stamps.append(time.perf_counter()))
    update = np.median(np.diff(stamps)) / CHUNK
    uses = {"parents": 4, "Context_0": 4, "walls": 2}  # Slots for each object. Others have one.
    products = sum(
        weights.size * uses.get(path[2].key, 1)
        for path, weights in jax.tree.leaves_with_path(model.causes.params)
        if path[-1].key == "kernel"
    )
    flops = 6 * products * config.batch_size  # Forwards, and twice that backwards.
    square, multiply = jax.numpy.ones((2048, 2048)), jax.jit(lambda a: a @ a)
    rate = 2 * len(square) ** 3 / min(seconds(multiply, square) for _ in range(6))
    return (
        f"An update takes {1000 * update:.2f} ms. Its {flops / 1e6:.0f} MFLOP would take "
        f"{1000 * flops / rate:.2f} ms at the measured {rate / 1e9:.0f} GFLOP/s, so it runs at "
        f"{update * rate / flops:.1f} times its floor."
    )
