"""Worlds whose every step also gives its true graph."""

from causal_jax.envs.base import Env, Transition, World
from causal_jax.envs.drifters import Drifters
from causal_jax.envs.food_chain import FoodChain
from causal_jax.envs.gym_recording import record_gym
from causal_jax.envs.hard_spheres import HardSpheres
from causal_jax.envs.kuramoto import Kuramoto
from causal_jax.envs.linked import Linked, Scene
from causal_jax.envs.lorenz96 import Lorenz96
from causal_jax.envs.mixed_gas import MixedGas
from causal_jax.envs.mujoco_balls import MujocoBalls
from causal_jax.envs.pusher import Pusher
from causal_jax.envs.rollout import simulate, simulate_on_device
from causal_jax.envs.sensor import Sensor
from causal_jax.envs.soft_forces import SoftForces
from causal_jax.envs.springs import Charges, Springs
from causal_jax.envs.switchboard import Switchboard

WORLDS: dict[str, type[World]] = {
    "hard_spheres": HardSpheres,
    "mixed_gas": MixedGas,
    "soft_forces": SoftForces,
    "food_chain": FoodChain,
    "switchboard": Switchboard,
    "pusher": Pusher,
    "drifters": Drifters,
    "mujoco": MujocoBalls,
    "springs": Springs,
    "charges": Charges,
    "kuramoto": Kuramoto,
    "lorenz96": Lorenz96,
}

__all__ = [
    "WORLDS",
    "Charges",
    "Drifters",
    "Env",
    "FoodChain",
    "HardSpheres",
    "Kuramoto",
    "Linked",
    "Lorenz96",
    "MixedGas",
    "MujocoBalls",
    "Pusher",
    "Scene",
    "Sensor",
    "SoftForces",
    "Springs",
    "Switchboard",
    "Transition",
    "World",
    "record_gym",
    "simulate",
    "simulate_on_device",
]
