"""Time per frame of simulating and predicting 1,000 and 10,000 discs, after compilation.

python -m experiments.scaling --model=DIR
"""

import resource

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from experiments.processes import seconds

_MODEL = flags.DEFINE_string("model", None, "Folder of a model of the gas.")
_STEPS, _REPEATS = 60, 3


def per_frame(model: cj.Model, count: int) -> np.ndarray:
    """Milliseconds to simulate, to predict the edges, and to predict and score everything."""
    job = cj.HardSpheres(count), jax.random.key(0), 1, _STEPS
    data = cj.simulate(*job)
    tasks = (
        lambda: cj.simulate(*job),
        lambda: list(model.edges(data)),
        lambda: cj.evaluate(model, data),
    )
    times = [[seconds(task) for task in tasks] for _ in range(_REPEATS + 1)]
    return 1000 * np.median(times[1:], 0) / _STEPS


def main(_: list[str]) -> None:
    model = cj.load_model(str(_MODEL.value))
    small, large = per_frame(model, 1000), per_frame(model, 10_000)
    print("| Milliseconds a frame | 1,000 discs | 10,000 discs | Growth |\n" + "|---" * 4 + "|")
    for name, before, after in zip(
        ("simulate", "edge list", "edges and states"), small, large, strict=True
    ):
        print(f"| {name} | {before:.1f} | {after:.1f} | {after / before:.1f} |")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    flags.mark_flag_as_required("model")
    app.run(main)
