"""`causal-jax whatif`."""

import contextlib
import dataclasses
import datetime
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from causal_jax import control, plots
from causal_jax.cli import options
from causal_jax.cli.reading import announce
from causal_jax.data import dates, files, outputs
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.layout import fold
from causal_jax.data.settings import setting
from causal_jax.storage import FILE_NAME, load_model

_RESULTS = ("report.json", "counterfactual.npz", "whatif.gif")
_STEPS_BEFORE, _GIF_STEPS, _LISTED = 10, 150, 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(options.Job):
    model: str = options.required("Folder that discover wrote.")
    data: str = options.required("A file of trajectories.")
    out: str = options.required("Folder for the report, the new episode and the animation.")
    episode: str | None = setting(
        None, "Its name, or its index if the data has no names. The first if unset."
    )
    step: str = options.required("When to intervene: a frame number, time or date, or the index.")
    set: tuple[str, ...] = setting(
        (), "Features to set, like 3.vx=50,3.vy=0, or series, like rain=2."
    )
    remove: tuple[str, ...] = setting((), "Objects to remove.")
    cut: tuple[str, ...] = setting((), "Edges to cut from then on, as cause:effect.")
    action: tuple[str, ...] = setting((), "The action to take instead, like 1,0.")
    actor: str | None = setting(None, "Whose action, where each object has its own.")
    extrapolate: bool = setting(False, "Go on even far outside the states seen in training.")


def define(values: flags.FlagValues) -> None:
    for config in (Job, Columns):
        options.define(values, config)


def run(values: flags.FlagValues) -> None:
    job = options.read(values, Job)
    require(not Path(job.data).is_dir(), "--data must be the one file that holds the episode")
    require(not (Path(job.out) / FILE_NAME).exists(), "--out must not be a model's folder")
    outputs.require_harmless(outputs.find_results(job.out, _RESULTS), [job.data])
    with outputs.new_folder(job.out, _RESULTS, job.overwrite) as folder:
        model, data = load_model(job.model), files.load(job.data, options.read(values, Columns))
        reading = announce([data], model.config)
        episodes = data.episode_names or [str(index) for index in range(data.num_episodes)]
        episode = 0 if job.episode is None else _find("episode", job.episode, episodes)
        numbers = data.numbers(episode)
        number, spell = _read_step(job.step)
        step, names = _find_step(number, numbers, data.live[episode], spell), data.names(episode)
        here = np.where(data.presence[episode, step], names[step], None)
        changes = _parse(job, step, here, data.is_series)
        world = control.Learned(model, data, extrapolate=job.extrapolate)
        result = control.counterfactual(world, data, *changes, episode=episode)

        affected: dict[str, Any] = {}
        for frame, index in np.argwhere(result.differs):
            affected.setdefault(names[frame, index], numbers[frame].item())
        report = {"episode": episodes[episode], "step": numbers[step].item(), "affected": affected}
        report |= {name: getattr(job, name) for name in ("set", "remove", "cut", "action", "actor")}
        report["out_of_range_steps"] = int((~result.valid).sum())
        report["reading"] = reading
        report["last_step"] = numbers[result.fact.num_steps].item()
        for name, side in (
            ("return", result.fact),
            ("counterfactual_return", result.counterfactual),
        ):
            if side.rewards is not None:
                report[name] = float(np.nansum(side.rewards))
        outputs.write_json(folder / "report.json", report)
        files.save(result.counterfactual, folder / "counterfactual.npz")
        shown = range(max(0, step - _STEPS_BEFORE), result.fact.num_steps)[:_GIF_STEPS]
        plots.animate_whatif(folder / "whatif.gif", result, position=world.position, steps=shown)
    if data.live[episode, result.fact.num_steps :].any():
        print(f"The replay ends at {spell(report['last_step'])}, where the recording has a gap.")
    if not result.valid.all():
        left = spell(numbers[result.valid.argmin()])
        print(f"From {left} on, the replay has left the states that the model was trained on.")
    print(f"Affected objects: {len(affected)}")
    for name, first in list(affected.items())[:_LISTED]:
        print(f"  {name!r} from {spell(first)}")
    print(f"Wrote {', '.join(_RESULTS)} to {job.out}")


def _parse(job: Job, step: int, names: Any, series: bool) -> list[Any]:
    """The interventions. `names [N]` are those of the objects present at the step."""

    def find(name: str) -> int:
        return _find("series" if series else "object", name, names)

    changes: list[Any] = [control.Remove(step, find(name)) for name in job.remove]
    for text in job.set:
        target, _, value = text.rpartition("=")
        name, feature = target, "0"
        if not series:
            name, feature = _halve(target, ".", names, f"--set looks like 3.vx=50, not {text!r}")
        changes.append(control.Set(step, find(name), feature, _number(value)))
    for text in job.cut:
        ends = _halve(text, ":", names, f"--cut looks like cause:effect, not {text!r}")
        changes.append(control.Cut(step, *map(find, ends)))
    require(job.action or job.actor is None, "--actor needs --action")
    if job.action:
        actor = None if job.actor is None else find(job.actor)
        changes.append(control.Act(step, [_number(text) for text in job.action], actor))
    return changes


def _halve(text: str, mark: str, names: Any, complaint: str) -> tuple[str, str]:
    """Splits after an object's name, which may itself hold the mark."""
    halves = [(text[:i], text[i + 1 :]) for i, letter in enumerate(text) if letter == mark]
    require(halves, complaint)
    known = {fold(name) for name in names if name}
    return next((pair for pair in halves[::-1] if fold(pair[0]) in known), halves[0])


def _find(kind: str, name: str, names: Sequence[Any]) -> int:
    """An exact match, or else the only one in another case, or else without its unit."""
    exact = [i for i, known in enumerate(names) if known == name]
    found = exact or [i for i, known in enumerate(names) if known and fold(known) == fold(name)]
    found = found or [i for i, known in enumerate(names) if known and _bare(known) == fold(name)]
    some = ", ".join([repr(known) for known in names if known][:8])
    require(len(found) == 1, f"there is no {kind} {name!r} there; the first are {some}")
    return found[0]


def _bare(name: str) -> str:
    return fold(re.sub(r"[(\[].*", "", name))


def _read_step(text: str) -> tuple[float, Callable[[float], str]]:
    """Its number in the data, and how to write other steps in the same way."""
    with contextlib.suppress(ValueError):
        return float(text), "step {:.15g}".format
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"--step is a number or a date like 2019-04-10, not {text!r}") from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp(), dates.spell


def _find_step(
    number: float, numbers: np.ndarray, live: np.ndarray, spell: Callable[[float], str]
) -> int:
    """Times like 3 * 0.1 are not what people type, so a thousandth of a step is near enough."""
    require(live.any(), "the episode has no transition")
    step = int(np.where(live, abs(numbers[:-1] - number), np.inf).argmin())
    require(
        abs(numbers[step] - number) <= 1e-3 * abs(numbers[step + 1] - numbers[step]),
        f"no step of the episode starts at {spell(number)}; the nearest is {spell(numbers[step])}",
    )
    return step


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None
