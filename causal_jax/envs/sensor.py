"""What an imperfect tracker would have recorded."""

import dataclasses

import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.layout import find_layout
from causal_jax.data.settings import check_settings, setting
from causal_jax.data.trajectories import Trajectories


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sensor:
    """Degrades the states of trajectories, and leaves their truth as it is."""

    observation_noise: float = setting(0.0, "Noise, as a share of each feature's spread.", least=0)
    positions_only: bool = setting(False, "Leave velocities out.")

    def __post_init__(self) -> None:
        check_settings(self)

    def __call__(self, data: Trajectories, key: jax.Array) -> Trajectories:
        states, names = data.states, data.feature_names
        if self.observation_noise:
            spread = states[data.presence].std(0, dtype=float)
            if data.is_series:  # Each has its own scale.
                spread = states.std((0, 1), dtype=float, where=data.presence[..., None])
            noise = np.asarray(jax.random.normal(key, states.shape))
            states = states + (self.observation_noise * spread).astype(np.float32) * noise
        if self.positions_only:
            layout = find_layout(names, states.shape[-1])
            require(layout.position, "positions_only needs a world with positions")
            kept = [*layout.position, *layout.other]
            states, names = states[..., kept], names and tuple(names[i] for i in kept)
        return data.replace(states=states, feature_names=names)
