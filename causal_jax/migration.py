"""Models of formats 1 and 2, as the fields of format 3. Their weights and results stay the same."""

import numpy as np

from causal_jax.data.layout import Layout
from causal_jax.model.smoothing import count_frames
from causal_jax.model.space import Space

# Their filter ran over the whole track. This window leaves out a negligible part of it.
_FORGOTTEN, _LONGEST_WINDOW = 1e-5, 256


def upgrade(fields: dict) -> dict:
    if "tracker" not in fields["schema"]:
        return fields
    schema, encoding = dict(fields["schema"]), {"steering": None, **fields["encoding"]}
    tracker, scale = schema.pop("tracker"), fields["encoding"]["scale"]
    schema.pop("true_parents", None)
    del encoding["actions"]
    layout, memory = (
        Layout(**{k: tuple(v) for k, v in tracker["layout"].items()}),
        tracker["memory"],
    )
    frames = count_frames(layout, memory.max(), _FORGOTTEN, _LONGEST_WINDOW)
    schema |= {
        "space": vars(Space.box(len(scale), len(layout.position))),
        "filter": {**tracker, "memory": memory.tolist(), "frames": frames},
        "faults": None,
    }
    return {
        **{
            name: fields[name]
            for name in ("config", "params", "candidates", "chains", "report", "curves")
        },
        "schema": schema,
        "encoding": encoding,
        "support": {**fields["support"], "error": _relative_error(fields["report"], scale, layout)},
        "contact": None,
        "scales": None,
        "reward_model": fields["reward_model"],
        "has_edges": True,
        "own_parts": fields.get("parts", {}) is None,
    }


def _relative_error(report: dict, scale: np.ndarray, layout: Layout) -> float:
    """An encoded change has unit size in each feature, except position beside velocity."""
    if "mse" not in report:
        return np.inf
    errors = np.array([*report["mse"].values()]) / np.where(scale, scale, np.inf) ** 2
    return float(errors.sum() / max(1, np.count_nonzero(scale) - len(layout.velocity)))
