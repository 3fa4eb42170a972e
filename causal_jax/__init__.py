"""Learn who acts on whom at every step, and a world model that obeys that graph."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

if TYPE_CHECKING:
    from causal_jax import control, envs, meta, plots, scm
    from causal_jax.analysis.evaluation import evaluate
    from causal_jax.analysis.network import Network, find_network
    from causal_jax.data.columns import Columns
    from causal_jax.data.errors import InputError
    from causal_jax.data.files import Folder, load, save
    from causal_jax.data.trajectories import Trajectories
    from causal_jax.discovery import discover
    from causal_jax.envs import HardSpheres, record_gym, simulate
    from causal_jax.learn.config import DiscoverConfig
    from causal_jax.learn.parts import Parts
    from causal_jax.model.model import Model
    from causal_jax.model.predictions import Prediction
    from causal_jax.storage import load_model, save_model
    from causal_jax.training.cache import enable_compilation_cache
    from causal_jax.training.checkpoints import Checkpoints
    from causal_jax.training.devices import over_seeds
    from causal_jax.video import track

# Names load on first use, so that `causal-jax --help` does not wait for JAX.
_HOMES = {
    "data.columns": ["Columns"],
    "data.errors": ["InputError"],
    "data.files": ["Folder", "load", "save"],
    "data.trajectories": ["Trajectories"],
    "envs": ["HardSpheres", "record_gym", "simulate"],
    "learn.config": ["DiscoverConfig"],
    "discovery": ["discover"],
    "analysis.evaluation": ["evaluate"],
    "analysis.network": ["Network", "find_network"],
    "learn.parts": ["Parts"],
    "model.model": ["Model"],
    "model.predictions": ["Prediction"],
    "storage": ["load_model", "save_model"],
    "training.cache": ["enable_compilation_cache"],
    "training.checkpoints": ["Checkpoints"],
    "training.devices": ["over_seeds"],
    "video": ["track"],
}
_PACKAGES = ["control", "envs", "meta", "plots", "scm"]
__all__ = sorted([*_PACKAGES, *(name for names in _HOMES.values() for name in names)])
__all__.remove("track")  # It needs an extra, and `import *` must work without.


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
