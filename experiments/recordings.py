"""Default discovery on real recordings, and on the same with their tracks out of step.

python -m experiments.recordings --data=FOLDER --out=DIR

docs/results.md says which files the folder holds. They are told apart by the start of their names.
"""

import functools
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax import control
from causal_jax.analysis.scores import precision_recall
from causal_jax.data import outputs
from experiments import runs

_PATTERNS = ("cars_*.npz", "billiards*.npz", "zebrafish*.npz", "walkers_*.csv*")
_SEEN, _AHEAD, _TOLERANCE = 8, 12, 2  # Frames.


def out_of_step(data: cj.Trajectories, rng: np.random.Generator) -> cj.Trajectories:
    """Each place's track moved round its episode by its own amount, and cut at the seam."""
    states, present = data.states.copy(), data.presence.copy()
    for episode, place in np.ndindex(data.num_episodes, data.num_objects):
        frames = np.flatnonzero(data.presence[episode].any(1))[-1] + 1
        shift, track = rng.integers(frames), (episode, slice(frames), place)
        states[track], present[track] = (np.roll(x[track], shift, 0) for x in (states, present))
        present[episode, shift, place] = False
    return cj.Trajectories(states, data.feature_names, present=present)


def platoon(model: cj.Model, data: cj.Trajectories) -> dict[str, float]:
    """Car i follows car i - 1."""
    found, both = model.predict(data), np.asarray(data.presence.any(1))
    follows = both[:, 1:] & both[:, :-1]
    strongest = found.influence.sum(1).argmax(1)[:, 1:] == np.arange(data.num_objects - 1)
    edges = ((found.edge_probs >= 0.5) & ~np.eye(data.num_objects, dtype=bool)).sum((0, 1))
    behind = np.tril(edges).sum() / max(1, int(edges.sum()))
    return {"car_ahead": float(strongest[follows].mean()), "from_behind": float(behind)}


def contacts(model: cj.Model, data: cj.Trajectories, labelled: np.ndarray) -> dict[str, float]:
    """An edge is right, and a contact (shot, step, ball, ball) found, within two frames."""
    probs = model.predict(data, extrapolate=True).edge_probs
    edges = (probs >= 0.5) & ~np.eye(data.num_objects, dtype=bool)
    near, found = np.zeros_like(edges), 0
    for shot, step, *balls in labelled:
        around = shot, slice(max(0, step - _TOLERANCE), step + _TOLERANCE + 1), balls, balls[::-1]
        near[around], found = True, found + int(edges[around].any())
    return precision_recall(int((edges & near).sum()), int(edges.sum()), found, len(labelled))


def forecasts(model: cj.Model, data: cj.Trajectories) -> dict[str, float]:
    """The mean error of rollouts from held-out frames, and that of constant velocity."""
    states = np.where(data.presence[..., None], data.states, np.nan)
    spans = np.array(
        [
            states[episode, step - _SEEN + 1 : step + _AHEAD + 1]
            for episode, first, stop in model.report["held_out"]
            for step in range(max(first, _SEEN - 1), stop - _AHEAD + 1)
        ]
    )
    past, future, world = spans[:, :_SEEN], spans[:, _SEEN:], control.Learned(model, data)
    ours = jax.lax.map(
        lambda frames: control.rollout(world, jax.random.key(0), frames, steps=_AHEAD).states[1:],
        past,
    )
    straight = past[:, -1:] + np.arange(1, _AHEAD + 1)[:, None, None] * np.diff(
        past[:, -2:], axis=1
    )
    whole = np.isfinite(spans).all((1, 3))
    errors = (np.linalg.norm(x - future, axis=-1).mean(1)[whole].mean() for x in (ours, straight))
    return dict(zip(("rollout_error", "constant_velocity"), map(float, errors), strict=True))


def run(path: Path, shifted: bool, seed: int) -> dict:
    data = cj.load(path)
    data = out_of_step(data, np.random.default_rng(seed)) if shifted else data
    model = cj.discover(data, jax.random.key(seed))
    report = {name: model.report[name] for name in ("verdict", "evidence", "chosen", "seconds")}
    if shifted:
        return report
    if path.name.startswith("cars"):
        return report | platoon(model, data)
    if path.name.startswith("billiards"):
        return report | contacts(model, data, np.load(path)["contacts"])
    return report | (forecasts(model, data) if path.name.startswith("walkers") else {})


def summarise(name: str, real: list[dict], shifted: list[dict]) -> list[object]:
    """A row of the table, with the worst seed of each figure."""
    score = ""
    if "car_ahead" in real[0]:
        ahead, behind = min(r["car_ahead"] for r in real), max(r["from_behind"] for r in real)
        score = f"car ahead {ahead:.0%}; edges from behind {behind:.1%}"
    if "f1" in real[0]:
        score = f"F1 {min(r['f1'] for r in real):.3f}"
    if "rollout_error" in real[0]:
        score = (
            f"rollout error {max(r['rollout_error'] / r['constant_velocity'] for r in real):.3f}"
        )
    return [
        f"`{name}`",
        runs.count_verdicts(real),
        f"{min(map(runs.sigmas, real)):.1f}",
        runs.count_verdicts(shifted),
        ", ".join(sorted({r["chosen"]["causes"] for r in real})),
        score,
        round(max(r["seconds"] for r in real)),
    ]


if __name__ == "__main__":
    folder = flags.DEFINE_string("data", None, "Folder of recordings.", required=True)
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each recording.", lower_bound=1)

    def main(_: list[str]) -> None:
        found = (path for name in _PATTERNS for path in sorted(Path(folder.value).glob(name)))
        paths = {path.name.partition(".")[0]: path for path in found}
        jobs = {
            name + "_shifted" * shifted: functools.partial(run, path, shifted)
            for shifted in (False, True)
            for name, path in paths.items()
        }
        done = runs.finish(Path(out.value), jobs, seeds.value)
        outputs.write_json(Path(out.value) / "recordings.json", done)
        header = ["Recording", "Verdict", "Sigmas", "Out of step", "Causes", "Score", "Seconds"]
        print(runs.table(header, (summarise(n, done[n], done[f"{n}_shifted"]) for n in paths)))

    app.run(main)
