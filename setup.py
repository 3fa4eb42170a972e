"""Installs causal_jax."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="causal_jax",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "causal_jax/__init__.py").read_text())[0],
    description="Learn who acts on whom at every step, and a world model that obeys that graph.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    packages=find_packages(include=["causal_jax*"]),
    package_data={"causal_jax": ["py.typed", "plots/web/*"]},
    # The notebooks must install in Colab and replace nothing there, so neither this nor a lower
    # bound may rise above what Colab has. tests/colab.txt lists those versions.
    python_requires=">=3.12",
    install_requires=[
        "absl-py>=1.4",
        "chex>=0.1.90",
        "flax>=0.11.2",
        # On CPU, 0.10.2 computes some reductions wrongly. 0.11.0 is reported to crash on
        # high-rank ones, and 0.11.1 to make scan quadratic.
        "jax>=0.7.2,!=0.10.2,!=0.11.0,!=0.11.1",
        "jaxlib>=0.7.2,!=0.10.2,!=0.11.0,!=0.11.1",
        "filelock>=3.13",
        "isal>=1.6",
        "matplotlib>=3.9",
        "networkx>=3.4",
        "numpy>=2.0",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.11.20",
        "pandas>=2.2",
        "pillow>=10.4",
        "platformdirs>=4.0",
        "pyarrow>=17",
        "python-calamine>=0.12",
        "scipy>=1.13",
        "tqdm>=4.66",
    ],
    extras_require={
        "gym": ["gymnasium>=1.0"],
        "mujoco": ["mujoco>=3.2"],
        "poses": ["movement>=0.10"],
        "sb3": ["stable-baselines3>=2.3"],
        "rl": ["gymnasium>=1.0", "h5py>=3.11", "minari[hdf5]>=0.5"],
        "video": ["av>=19.2", "opencv-python-headless>=4.13"],
    },
    entry_points={"console_scripts": ["causal-jax=causal_jax.cli.main:main"]},
)
