"""A model's step over scenes from the host, in tiles of one size, so that it compiles once."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import jax
import numpy as np

from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.observations import observe
from causal_jax.model.schema import Outcome, Scenes, Window
from causal_jax.model.space import nearest
from causal_jax.training.devices import on_accelerator, tile_size

if TYPE_CHECKING:
    from causal_jax.model.model import Model, Step

_PAIRS_AT_ONCE, _ACCELERATED = 2**14, 16
_TILES_AT_ONCE, _MOST_PAIRS = 8, 2**20  # What the host prepares in one go.
_MOST_COMPARED = 1024  # Objects. Among more, a tree on the host finds neighbours sooner.


class Stepper:
    """Steps the scenes of `data`, and returns NumPy arrays. Threads may share it.

    Attributes:
      crowd: N, in those scenes.
      frames: B, how many it is best given at a time.
    """

    def __init__(self, model: Model, data: Trajectories) -> None:
        self.model, self.data, self.crowd = model, data, model.schema.crowd(data)
        pairs = self.crowd * model.count_candidates(self.crowd)
        self._tile = max(1, tile_size(_PAIRS_AT_ONCE, _ACCELERATED) // pairs)
        tiles = int(np.clip(_MOST_PAIRS // (self._tile * pairs), 1, _TILES_AT_ONCE))
        self.frames, self._on_device = self._tile * tiles, jax.device_put(model)

    def __call__(self, scenes: Scenes) -> Step:
        """The step with its posterior. Its forecasts depend on each object's parents alone."""
        step = self.run(self.with_candidates(scenes), scenes.outcome)
        return self._among_parents(scenes, step) if self.model.chains else step

    def run(self, window: Window, outcome: Outcome | None, graph: np.ndarray | None = None) -> Step:
        """`Model.step`. Without an `outcome` it gives only g, which takes less time."""
        size, walls = len(window.types), np.float32(window.walls)
        inputs = window._replace(walls=None), outcome, graph  # type: ignore[arg-type]

        def tile(start: int) -> Step:
            stop = start + self._tile
            rows = slice(start, stop) if stop <= size else np.arange(start, stop) % size
            window, outcome, graph = jax.tree.map(lambda x: x[rows], inputs)
            return _step(self._on_device, window._replace(walls=walls), graph, outcome)

        tiles = jax.device_get([tile(start) for start in range(0, size, self._tile)])
        return jax.tree.map(lambda *x: np.concatenate(x)[:size], *tiles)

    def with_candidates(self, scenes: Scenes, count: int | None = None) -> Window:
        """The window with `count` candidates, or the model's own unless its step finds those."""
        model, schema, scene = self.model, self.model.schema, scenes.places.shape
        if schema.variables and not count:  # Each series has its own fixed candidates.
            return scenes.window
        plain = not isinstance(model.causes, Gated) or type(model.causes.networks) is Networks
        if on_accelerator() and plain and self.crowd <= _MOST_COMPARED and not count:
            return scenes.window
        seen = observe(schema, scenes.window)
        points = np.asarray(seen.state[:, np.array(schema.layout.position, int)])
        points, ready = points.reshape(*scene, points.shape[1]), np.reshape(seen.ready, scene)
        near = nearest(points, ready, count or model.count_candidates(self.crowd), schema.period)
        if isinstance(model.causes, Gated):
            near = model.causes.networks.restrict(self.data, scenes, near, model.causes.candidates)
        return scenes.window._replace(candidates=near)

    def _among_parents(self, scenes: Scenes, step: Step) -> Step:
        """Forecasts again with no other candidates, since a chain could let those leak in.

        That changes nothing for an object without an edge, so the others are packed together.
        """
        model, is_edge = self.model, np.asarray(step.edge_probs >= 0.5)
        assert isinstance(model.causes, Gated) and step.posterior is not None
        edges = np.unravel_index(np.flatnonzero(is_edge), is_edge.shape)
        causes, effects = (edges[0], step.senders[edges]), edges[:2]
        # Rewards are of whole scenes. A pair that is out of contact may still move a wall's event.
        whole = model.has_rewards or model.terminates or model.causes.contact is not None
        chosen = np.full(scenes.places.shape, whole)
        chosen[causes] = chosen[effects] = True
        if not chosen.any():
            return step
        old, rows = np.nonzero(chosen), _pack(chosen)
        new, size = np.divmod(rows[old], self.crowd), rows.max() // self.crowd + 1

        def packed(x: np.ndarray) -> np.ndarray:
            result = np.zeros((size, *x.shape[1:]), x.dtype)
            result[new] = x[old]
            return result

        def over_time[Frames](frames: Frames) -> Frames:
            return jax.tree.map(lambda x: packed(x.swapaxes(1, 2)).swapaxes(1, 2), frames)

        parents = np.full((size, *is_edge.shape[1:]), NOBODY, np.int32)
        parents[*np.divmod(rows[effects], self.crowd), edges[2]] = rows[causes] % self.crowd
        window = scenes.window
        states, present = over_time((window.states, window.present))
        types, action = jax.tree.map(packed, (window.types, window.action))
        window = Window(states, present, types, action, window.walls, parents)
        again = self.run(window, over_time(scenes.outcome))
        assert again.posterior is not None
        change, error = np.asarray(step.change), np.asarray(step.posterior.error)
        change[old], error[old] = again.change[new], again.posterior.error[new]
        return step._replace(reward=again.reward, termination=again.termination)


def _pack(chosen: np.ndarray) -> np.ndarray:
    """Rows `[B, N]` for the `chosen [B, N]` objects, in scenes of N rows that split no frame."""
    crowd, counts = chosen.shape[1], chosen.sum(1)

    def end(start: int, count: int) -> int:
        room = -start % crowd
        return start + count + room * (count > room)

    sizes: list[int] = counts[counts > 0].tolist()
    ends = np.array([*itertools.accumulate(sizes, end)])
    starts = np.zeros_like(counts)
    starts[counts > 0] = ends - counts[counts > 0]
    return starts[:, None] + chosen.cumsum(1) - 1


@jax.jit
def _step(model: Model, window: Window, graph: jax.Array | None, outcome: Outcome | None) -> Step:
    step = model.step(window, graph, outcome=outcome)
    if step.posterior is None:
        return step._replace(change=step.change[..., :0], reward=None, termination=None)
    return step._replace(posterior=step.posterior._replace(noise=None))  # type: ignore[arg-type]
