import os
import shutil
import tempfile

import jax
import pytest

import causal_jax as cj


def pytest_configure(config):
    # One fresh cache for all workers and subprocesses, and never the user's own.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    cj.enable_compilation_cache()


def pytest_collection_modifyitems(items):
    # Tests that share a trained model go to one worker, so that it is trained once.
    for item in items:
        for name in ("gas_model", "pusher_model"):
            if name in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(name))
                break


@pytest.fixture(scope="session")
def hasty_environment():
    """For subprocesses that mostly compile: that gets five times faster, and running slower."""
    flags = "--xla_backend_optimization_level=0"
    return {**os.environ, "XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}


@pytest.fixture(scope="session")
def gas():
    return cj.simulate(cj.HardSpheres(), jax.random.key(0), episodes=48, steps=200)


@pytest.fixture(scope="session")
def fresh_gas():
    return cj.simulate(cj.HardSpheres(), jax.random.key(1), episodes=3, steps=60)


@pytest.fixture(scope="session")
def gas_model(gas):
    return cj.discover(gas, jax.random.key(0), cj.DiscoverConfig(updates=3000))


@pytest.fixture(scope="session")
def pusher():
    return cj.simulate(cj.envs.Pusher(), jax.random.key(0), episodes=64, steps=150)


@pytest.fixture(scope="session")
def pusher_model(pusher):
    return cj.discover(pusher, jax.random.key(0), cj.DiscoverConfig(updates=2000, candidates=4))
