"""A true environment, behind the same interface as a learned model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.interface import Dynamics, Frames, Reward, Step, require_few
from causal_jax.data.errors import InputError, require
from causal_jax.data.layout import find_layout
from causal_jax.data.trajectories import Trajectories
from causal_jax.envs.base import Env, if_blocked
from causal_jax.envs.linked import Linked


class Simulated(Dynamics):
    """Steps `env`. Its noise is taken to add to the next state."""

    def __init__(self, env: Env, reward: Reward | None = None) -> None:
        require(
            not isinstance(env, Linked),
            f"{type(env).__name__} has hidden links; pass world.given(data.links[episode])",
        )
        require(isinstance(env, Env), f"{type(env).__name__} only records; it has no step")
        require_few(env.num_objects)
        layout = find_layout(env.feature_names, len(env.feature_names))
        self.env, self.reward, self.feature_names = env, reward, env.feature_names
        self.position, self.velocity, self.dt = layout.position, layout.velocity, 0.0
        self.origin, self.window = np.zeros(len(env.feature_names)), 1
        self.kinds = np.zeros(env.num_objects, int) if env.types is None else env.types
        self.action_range = np.outer([-1, 1], np.ones(env.action_size)) if env.action_size else None

    def advance(
        self, key: jax.Array, frames: Frames, action: Any, blocked: Any = None, noise: Any = None
    ) -> Step:
        def step(state: jax.Array, action: Any, blocked: Any) -> Any:
            # One key for all scenes, so that their noise cancels when they are compared.
            return self.env.step(key, state, action, **if_blocked(blocked))

        try:
            result = jax.vmap(step)(frames.states[:, -1], action, blocked)
        except TypeError as error:
            if "blocked" not in str(error):
                raise
            raise InputError("to cut or remove, the world's step must take blocked=") from error
        acted = result.action_graph
        return Step(
            state=result.state if noise is None else result.state + noise,
            edges=1.0 * (result.graph & ~np.eye(self.num_objects, dtype=bool)),
            # A world that does not say whom the action reaches may let it reach anyone.
            action_edges=jnp.full(
                frames.kinds.shape, action is not None if acted is None else acted, float
            ),
            reward=result.reward,
            overflow=result.overflow,
            valid=jnp.ones(len(frames.kinds), bool),
        )

    def explain(
        self, key: jax.Array, frames: Frames, action: Any, after: jax.Array, seen: jax.Array
    ) -> tuple[Step, Any]:
        step = self.advance(key, frames, action)
        return step, jnp.where(seen[..., None], after - step.state, 0)

    def read_kinds(self, data: Trajectories) -> np.ndarray:
        actions = 0 if data.actions is None else data.actions.shape[-1]
        require(
            (*data.states.shape[2:], actions)
            == (self.num_objects, len(self.origin), self.env.action_size)
            and data.feature_names in (None, self.feature_names)
            and (data.presence.all(-1) == data.presence.any(-1)).all(),
            "the data must have the environment's objects, features and actions",
        )
        return np.broadcast_to(self.kinds, (data.num_episodes, self.num_objects))
