"""`causal-jax simulate`."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import jax
from absl import flags

from causal_jax import envs
from causal_jax.cli import options
from causal_jax.cli.hosts import Hosts
from causal_jax.data import files, outputs
from causal_jax.data.errors import require
from causal_jax.data.settings import setting
from causal_jax.data.trajectories import Trajectories
from causal_jax.envs.gym_recording import PREFIX

_OBJECT_STEPS_IN_PART = 2**22
_PARTS = ["part-??????.npz"]
_CHOICES = f"{', '.join(envs.WORLDS)}, or {PREFIX}ID for a Gymnasium environment"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(Hosts, options.Job):
    out: str = options.required("An .npz file, or a folder to fill with such files one at a time.")
    env: str = setting("hard_spheres", f"One of {_CHOICES}.")
    episodes: int = setting(256, "Number of episodes.", least=1)
    steps: int = setting(200, "Steps in an episode. For gym:ID, its own limit if unset.", least=1)
    seed: int = options.seed()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gym:
    transitions: int | None = setting(None, "For gym:ID, steps in all, in place of --episodes.")


def define(values: flags.FlagValues) -> None:
    for config in (Job, envs.Sensor, Gym):
        options.define(values, config)
    for world in envs.WORLDS.values():
        options.define(values, world, defaults=False)


def run(values: flags.FlagValues) -> None:
    job, sensor = options.read(values, Job), options.read(values, envs.Sensor)
    is_gym = job.env.startswith(PREFIX)
    require(is_gym or job.env in envs.WORLDS, f"unknown env {job.env!r}; choose from {_CHOICES}")
    world = Gym if is_gym else envs.WORLDS[job.env]
    known = {f.name for config in (Job, envs.Sensor, world) for f in dataclasses.fields(config)}
    for name in values:
        require(name in known or not values[name].present, f"{job.env} has no setting {name}")
    job.connect()
    key = jax.random.key(job.seed)

    suffix = Path(job.out).suffix.lower()
    require(suffix in ("", ".npz"), f"--out must end in .npz or name a folder, not {job.out}")
    outputs.require_harmless([job.out] if suffix else outputs.find_results(job.out, _PARTS))
    summary = f"{job.episodes} episodes of {job.steps} steps"
    if is_gym:
        recorded = _record_gym(job, values)
        summary = f"{recorded.num_episodes} episodes with {recorded.live.sum()} steps in all"
    else:
        env = options.read(values, envs.WORLDS[job.env])

    def parts() -> Iterator[Trajectories]:
        if is_gym:
            yield sensor(recorded, key)
            return
        size = max(1, _OBJECT_STEPS_IN_PART // (job.steps * env.num_objects))
        size = job.episodes if suffix else size
        for first in range(0, job.episodes, size):
            episodes = min(size, job.episodes - first)
            data = envs.simulate(env, key, episodes, job.steps, first_episode=first)
            yield sensor(data, jax.random.fold_in(key, 2**31 + first))

    if job.host > 0:
        collections.deque(parts(), maxlen=0)  # It does its share, and the first host writes.
        return
    if suffix:
        with outputs.new_file(job.out, job.overwrite) as path:
            files.save(next(parts()), path)
    else:
        with outputs.new_folder(job.out, _PARTS, job.overwrite) as folder:
            for part, data in enumerate(parts()):
                files.save(data, folder / f"part-{part:06}.npz")
    print(f"Wrote {summary} to {job.out}")


def _record_gym(job: Job, values: flags.FlagValues) -> Trajectories:
    transitions = options.read(values, Gym).transitions
    require(
        transitions is None or not values["episodes"].present,
        "give --episodes or --transitions, not both",
    )
    steps = job.steps if values["steps"].present else None
    return envs.record_gym(job.env, job.seed, job.episodes, steps, transitions=transitions)
