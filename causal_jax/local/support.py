"""The states that a model was trained on, so that it can refuse others."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.layout import Layout
from causal_jax.local.encoding import Observations

_MARGIN, _WALL_MARGIN = 0.5, 0.1  # In widths of the trained range.
_ADVICE = "; check the units, train on such data, or allow extrapolation (--extrapolate)"


@dataclasses.dataclass(frozen=True)
class Support:
    """Ranges seen in training.

    Attributes:
      limits: `[2, D + P + A]`, of the features, the displacement of a step, and the action.
      closest: the distance between neighbours that only one object in a hundred came under.
      reach: the distance to the farthest candidate. No pair beyond it is considered.
      inset: `[2, P]`, from the corners of the arena to where positions stopped. None if the data
        had no `bounds`, so that the model stays in the arena that it saw.
    """

    limits: np.ndarray
    closest: float
    reach: float
    inset: np.ndarray | None

    def check(
        self,
        seen: Observations,
        spacing: np.ndarray,
        walls: np.ndarray,
        layout: Layout,
        names: Sequence[str],
        origin: np.ndarray,
    ) -> None:
        """Raises an `InputError` that names the first feature far outside its trained range."""
        position = list(layout.position)
        limits, margin = self.limits.copy(), np.full(self.limits.shape[1], _MARGIN)
        limits[:, position], margin[position] = walls, _WALL_MARGIN
        origin = np.pad(origin, (0, len(margin) - len(origin)))
        slack = margin * (limits[1] - limits[0]) + 1e-6 * np.abs(limits + origin).max(0)
        names = [*names, *(f"the step in {names[i]}" for i in position)]
        names += [f"action {i}" for i in range(seen.action.shape[1])]
        for name, found, trained, room, shift in zip(
            names, ranges(seen).T, limits.T, slack, origin, strict=True
        ):
            require(
                trained[0] - room <= found[0] and found[1] <= trained[1] + room,
                "{} runs from {:.6g} to {:.6g}, far outside the trained {:.6g} to {:.6g}".format(
                    name, *(found + shift), *(trained + shift)
                )
                + _ADVICE,
            )
        require(
            len(spacing) < 100 or np.median(spacing) >= self.closest / 2,
            "objects are far closer together than any in training" + _ADVICE,
        )


def ranges(seen: Observations) -> np.ndarray:
    """`[2, D + P + A]`, as `Support.limits`."""
    parts = (seen.state, seen.flight, seen.action)
    return np.concatenate([np.stack([part.min(0), part.max(0)]) for part in parts], 1, dtype=float)
