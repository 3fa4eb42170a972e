"""From the user's units to the networks', and back."""

import dataclasses
from typing import Any

import jax
import numpy as np

from causal_jax.data.layout import Layout
from causal_jax.local.features import Shape

_ROBUST_FIT_ROWS = 20_000


@dataclasses.dataclass(frozen=True)
class Observations:
    """M objects at one step each, in the user's units, less the model's origin.

    Attributes:
      state: `[M, D]`, the tracker's estimate.
      flight: `[M, P]`, the displacement of a free step.
      extras: `[M, X]`, the type as one-hot, then what is shown of the past.
      action: `[M, A]`.
    """

    state: Any
    flight: Any
    extras: Any
    action: Any

    def attributes(self, layout: Layout) -> Any:
        parts = [self.state[:, np.array(layout.other, int)], self.extras, self.action]
        return self.state.__array_namespace__().concatenate(parts, -1)


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Scales fitted to the training data, so that no unit or origin matters.

    The methods take NumPy arrays when reading data, and JAX arrays in a rollout.

    Attributes:
      layout: the meaning of the features.
      actions: A.
      length: the typical distance to the nearest neighbour.
      stride: the typical displacement along an axis in a step.
      extent: `[2, P]`, the box that positions stayed in. Its faces stand in for walls.
      centre, spread: of the attributes and action.
      linear: `[P + attributes + 1, D]`, the change when nothing happens.
      scale: `[D]`, of what that leaves. Zero for a feature that never changes.
      steering: `[types, A, P]`, the displacement that an action adds, if any. Pairs and walls are
        judged by the course that results, so the networks need not learn it from rare contacts.
    """

    layout: Layout
    actions: int
    length: float
    stride: float
    extent: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    linear: np.ndarray
    scale: np.ndarray
    steering: np.ndarray | None = None

    @property
    def shape(self) -> Shape:
        return Shape(
            axes=len(self.layout.position),
            attributes=len(self.centre) - self.actions,
            actions=self.actions,
            vectors=bool(self.layout.position) + bool(self.layout.velocity),
            changes=len(self.scale),
            steered=self.steering is not None,
        )

    def encode(self, seen: Observations, walls: np.ndarray) -> Any:
        """`[M, F]`, in the order of `features.Objects`, for an arena with `walls [2, P]`."""
        xp = seen.state.__array_namespace__()
        position = seen.state[:, np.array(self.layout.position, int)]
        # The middle of a larger arena looks like the middle of the one trained in.
        half = np.maximum((self.extent[1] - self.extent[0]) / 2, 1e-6 * self.length)
        low, high = xp.minimum(position - walls[0], half), xp.minimum(walls[1] - position, half)
        parts = [
            position / self.length,
            seen.flight / self.length,
            seen.flight / self.stride,
            (low - high) / half,
            xp.minimum(low, high) / self.stride,
            (seen.attributes(self.layout) - self.centre) / self.spread,
        ]
        if self.steering is not None:
            inputs = _steering_inputs(seen, self.centre[-self.actions :], len(self.steering))
            push = (inputs[..., None] * self.steering.reshape(inputs.shape[1], -1)).sum(1)
            parts[1] += push / self.length
            parts.append(push / self.stride)
        return xp.concatenate(parts, -1, dtype=np.float32)

    def drivers(self, encoded: Any) -> Any:
        """The inputs of the linear map. The action is not one: it has to earn its edge."""
        xp, axes = encoded.__array_namespace__(), self.shape.axes
        attributes = encoded[:, 5 * axes : 5 * axes + self.shape.attributes]
        ones = np.ones((len(encoded), 1), np.float32)
        return xp.concatenate([encoded[:, 2 * axes : 3 * axes], attributes, ones], -1)

    def encode_change(self, encoded: Any, change: Any) -> Any:
        left = (change - self._drift(encoded)) / np.where(self.scale, self.scale, np.inf)
        return left[:, np.array(self.layout.order)].astype(np.float32)

    def decode_change(self, encoded: Any, change: Any) -> Any:
        return self._drift(encoded) + change[:, np.argsort(self.layout.order)] * self.scale

    def reward_inputs(self, encoded: Any, change: Any) -> Any:
        """`[M, ...]`: each object's velocity, place, attributes and action, with its `change`."""
        xp, axes = encoded.__array_namespace__(), self.shape.axes
        kept = encoded[:, 2 * axes : 4 * axes], encoded[:, 5 * axes :][:, : len(self.centre)]
        return xp.concatenate([*kept, xp.arcsinh(change)], 1)

    def unscaled(self, dt: float) -> "Encoding":
        """The encoding that leaves everything in the user's units, as the thesis does."""
        return dataclasses.replace(
            self,
            length=1.0,
            stride=dt or 1.0,
            centre=np.zeros_like(self.centre),
            spread=np.ones_like(self.spread),
            linear=np.zeros_like(self.linear),
            scale=np.ones_like(self.scale),
            steering=None,
        )

    def _drift(self, encoded: Any) -> Any:
        with jax.default_matmul_precision("highest"):  # A GPU would round positions to 10 bits.
            return self.drivers(encoded) @ self.linear


def fit_encoding(
    seen: Observations, change: np.ndarray, usable: np.ndarray, spacing: np.ndarray, layout: Layout
) -> Encoding:
    """Fits to M objects with their `change [M, D]` where `usable`, and neighbours' `spacing`."""
    position, attributes = seen.state[:, layout.position], seen.attributes(layout)
    spacing = spacing[spacing > 0]
    stride = _size(seen.flight)
    length = float(np.median(spacing)) if len(spacing) else stride or 1.0
    spread = attributes.std(0, dtype=np.float64)
    encoding = Encoding(
        layout=layout,
        actions=seen.action.shape[1],
        length=length,
        stride=stride or length,
        extent=np.stack([position.min(0), position.max(0)]),
        centre=attributes.mean(0, dtype=np.float64),
        spread=np.where(attributes.min(0) < attributes.max(0), spread, np.inf),
        linear=np.zeros(0),
        scale=np.zeros(change.shape[1]),
    )
    drivers = encoding.drivers(encoding.encode(seen, encoding.extent))[usable]
    change = change[usable]
    every = max(1, len(change) // _ROBUST_FIT_ROWS)
    linear = np.stack([_robust_fit(drivers[::every], y) for y in change[::every].T], -1)

    # An exactly linear feature leaves only rounding error, which must not be blown up.
    scale = np.sqrt(np.mean((change - drivers @ linear) ** 2, 0))
    scale = np.maximum(scale, 1e-2 * np.sqrt(np.mean(change**2, 0, np.float64)))
    scale = np.maximum(scale, 1e-4 * np.abs(seen.state).max(0))
    if layout.velocity:
        # Velocity carries the evidence. Magnifying position would turn an engine's small overlap
        # corrections into events.
        scale[list(layout.position)] = np.maximum(scale[list(layout.position)], stride)
    for group in map(list, (layout.position, layout.velocity)):
        scale[group] = _size(scale[group])
    return dataclasses.replace(encoding, linear=linear, scale=scale * change.any(0))


def fit_steering(
    encoding: Encoding, seen: Observations, change: np.ndarray, usable: np.ndarray, types: int
) -> Encoding:
    """Adds `steering`, if the data has positions and actions. `types` may be zero."""
    position, types = list(encoding.layout.position), max(1, types)
    if not position or not encoding.actions:
        return encoding
    rows = np.flatnonzero(usable)
    rows = np.random.default_rng(0).permutation(rows)[:_ROBUST_FIT_ROWS]
    seen = Observations(*(part[rows] for part in vars(seen).values()))
    inputs = _steering_inputs(seen, encoding.centre[-encoding.actions :], types)
    x = np.concatenate([inputs, encoding.drivers(encoding.encode(seen, encoding.extent))], 1)
    fit = np.stack([_robust_fit(x, y) for y in change[rows][:, position].T], -1)
    steering = fit[: inputs.shape[1]].reshape(types, encoding.actions, -1)
    return dataclasses.replace(encoding, steering=steering)


def _steering_inputs(seen: Observations, mean_action: np.ndarray, types: int) -> Any:
    """`[M, types * A]`: the action, in the columns of the object's type."""
    action = seen.action - mean_action
    if types == 1:
        return action
    return (seen.extras[:, :types, None] * action[:, None]).reshape(len(action), -1)


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) if values.size else 0.0


def _robust_fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Least absolute error, by reweighting, so that rare events leave the fit alone."""
    x, weight = x.astype(np.float64), np.ones(len(y))
    least = 1e-5 * _size(y) or 1.0
    for _ in range(15):
        weighted = x.T * weight
        fit = np.linalg.lstsq(weighted @ x, weighted @ y, rcond=1e-10)[0]
        weight = 1 / np.maximum(np.abs(y - x @ fit), least)
    return fit
