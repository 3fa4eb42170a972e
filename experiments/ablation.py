"""From the thesis's weighted learner to the default one on the gas, one change at a time.

python -m experiments.ablation --out=DIR
"""

from pathlib import Path

from absl import app, flags

from causal_jax.data import outputs
from causal_jax.thesis.variants import ABLATION
from experiments import runs, thesis

_FIGURES = ("f1", "average_precision", "test_mse")

if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each step.", lower_bound=1)

    def main(_: list[str]) -> None:
        names = ["weighted", *ABLATION, "default"]
        steps = {name: thesis.on_the_gas(thesis.Size(), variant=name) for name in names}
        done = runs.finish(Path(out.value), steps, seeds.value)
        report = {f: {name: [run[f] for run in done[name]] for name in names} for f in _FIGURES}
        outputs.write_json(Path(out.value) / "ablation.json", report)
        rows = (
            [f"`{name}`", *(runs.mean(done[name], f) for f in _FIGURES), min(report["f1"][name])]
            for name in names
        )
        print(runs.table(["Step", *_FIGURES, "worst f1"], rows))

    app.run(main)
