"""Free balls in 3D under gravity, recorded from MuJoCo with its contacts as the truth."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np

from causal_jax.data.errors import InputError
from causal_jax.data.settings import setting
from causal_jax.envs import base

_RADII = (0.10, 0.14)
_SUBSTEPS = 10


@dataclasses.dataclass(frozen=True)
class MujocoBalls(base.World):
    """Frictionless balls of two sizes with springy contacts. Needs the `mujoco` extra.

    Two balls are each other's parents if they touch in any of the step's ten engine steps.
    """

    num_objects: int = setting(10, "Number of objects.", least=1, most=128)
    feature_names: ClassVar[tuple[str, ...]] = ("x", "y", "z", "vx", "vy", "vz")

    @property
    def side(self) -> float:
        return 1.2 * (self.num_objects / 10) ** (1 / 3)

    @property
    def types(self) -> np.ndarray:
        return np.arange(self.num_objects) % 2

    @property
    def bounds(self) -> np.ndarray:
        return np.array([[0] * 3, [self.side] * 3], np.float32)

    def record(self, key: jax.Array, steps: int) -> dict[str, np.ndarray]:
        """One episode's `states [T+1, N, 6]` and `graphs [T, N, N]`."""
        try:
            import mujoco
        except ImportError as error:
            raise InputError("this world needs MuJoCo: pip install mujoco") from error
        model = mujoco.MjModel.from_xml_string(self._scene())
        engine = mujoco.MjData(model)
        count = self.num_objects
        position = engine.qpos.reshape(count, 7)[:, :3]
        velocity = engine.qvel.reshape(count, 6)[:, :3]
        states = np.empty((steps + 1, count, 6), np.float32)
        states[0] = base.scatter(key, count, 2 * max(_RADII), self.side, speed=2.0, axes=3)
        position[:], velocity[:] = np.split(states[0], 2, -1)
        touched = np.zeros((steps, count + 1, count + 1), bool)  # Body 0 is the room.
        for step in range(steps):
            for _ in range(_SUBSTEPS):
                mujoco.mj_step(model, engine)
                if engine.ncon:
                    first, second = model.geom_bodyid[engine.contact.geom].T
                    touched[step, first, second] = touched[step, second, first] = True
            states[step + 1] = np.concatenate([position, velocity], -1)
        return {"states": states, "graphs": touched[:, 1:, 1:] | np.eye(count, dtype=bool)}

    def _scene(self) -> str:
        walls = "".join(
            f'<geom type="plane" size="0 0 1" pos="{_words(corner)}" zaxis="{_words(normal)}"/>'
            for axis in np.eye(3)
            for corner, normal in ((0 * axis, axis), (self.side * axis, -axis))
        )
        balls = "".join(
            f'<body><freejoint/><geom size="{_RADII[kind]}"/></body>' for kind in self.types
        )
        return (
            '<mujoco><option timestep="0.002"/>'
            '<default><geom condim="1" solref="-20000 0"/></default>'
            f"<worldbody>{walls}{balls}</worldbody></mujoco>"
        )


def _words(vector: np.ndarray) -> str:
    return " ".join(map(str, vector))
