"""A learned model, and the one step that serves prediction, what-if questions and planning."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model import chains, predictions
from causal_jax.model.actions import could_meet
from causal_jax.model.causes import Causes, Weighted
from causal_jax.model.encoding import Encoding, Nodes, gather
from causal_jax.model.factored import Factored
from causal_jax.model.gated import Gated
from causal_jax.model.linked import Linked
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.networks import OWN_EVENTS
from causal_jax.model.observations import Observations, changes, observe
from causal_jax.model.rewards import RewardModel
from causal_jax.model.schema import Outcome, Schema, Window
from causal_jax.model.signals import Signals
from causal_jax.model.smooth import Smooth
from causal_jax.model.space import nearest_on_device
from causal_jax.model.support import Support
from causal_jax.training.layers import Array

if TYPE_CHECKING:
    from causal_jax.learn.config import DiscoverConfig
    from causal_jax.learn.parts import Parts


class Noise(NamedTuple):
    """What a recorded step holds beyond the forecast, encoded: `[B, N, ...]` each."""

    causes: jax.Array  # Which objects, action and walls acted.
    whole: jax.Array  # All of it, the errors of those causes' effects included.
    own: jax.Array  # The part that would have come whatever else had happened.


class Posterior(NamedTuple):
    """A step once its outcome is known."""

    edge_probs: jax.Array  # [B, N, K]
    action_probs: jax.Array  # [B, N]
    noise: Noise
    change: jax.Array  # [B, N, D], encoded
    error: jax.Array  # [B, N, D], encoded
    known: jax.Array  # [B, N], whether the object was seen before and after
    evidence: jax.Array | None = None  # [B, N, K], in nats, for each sender's being a partner


class Step(NamedTuple):
    """One step of B scenes. Only `posterior` depends on anything after the window.

    Attributes:
      change: `[B, N, D]`, from the last frame to the next, in the user's units.
      senders: `[B, N, K]`, each object's candidate parents, padded with `NOBODY`.
      edge_probs: `[B, N, K]`, that each acts on it.
      influence: `[B, N, K]`, how far each moves its forecast.
      action_probs: `[B, N]`, that the action affects it.
      action_influence: `[B, N, A]`, how far each column of the action moves it. Series only.
      in_range: `[B, N]`, false for a state far outside training.
      reward: `[B]`, or None without rewards.
      termination: `[B]`, the probability that the episode ends. None if none did in training.
      posterior: None without an outcome.
    """

    change: jax.Array
    senders: jax.Array
    edge_probs: jax.Array
    influence: jax.Array
    action_probs: jax.Array
    action_influence: jax.Array | None
    in_range: jax.Array
    reward: jax.Array | None
    termination: jax.Array | None
    posterior: Posterior | None


@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """g and f, as `discover` returns them. It is a pytree of all that a step needs.

    Attributes:
      schema, encoding, support: how data is read, scaled and checked.
      causes: the kind of cause that the data chose, with its weights.
      reward_model, termination_model: for objects. None if the data had no rewards or terminals.
      signals: the same for series.
      has_edges: false if the verdict rules edges out. Each object then moves by itself.
      config: the settings of the run.
      parts: the user's own parts, if any.
      report: figures on held-out data, and the verdict.
      curves: each training metric, once for every 50 updates.
    """

    schema: Schema
    encoding: Encoding
    support: Support
    causes: Gated | Smooth | Linked | Mechanisms | Factored
    reward_model: RewardModel | None = None
    has_edges: bool = True
    config: "DiscoverConfig | None" = None
    parts: "Parts | None" = None
    report: dict = dataclasses.field(default_factory=dict)
    curves: dict = dataclasses.field(default_factory=dict)
    termination_model: RewardModel | None = None
    signals: Signals | None = None

    def step(
        self,
        window: Window,
        graph: Array | None = None,
        *,
        blocked: Array | None = None,
        outcome: Outcome | None = None,
        noise: Noise | None = None,
    ) -> Step:
        """g, and f under the edges that g gives 0.5 or more. It is pure.

        Args:
          window: the frames so far. It has at least `schema.window` of them, present or not.
          graph: `[B, N, K]`, each object's parents in place of g's, nearest first and padded with
            `NOBODY`. The change is exactly constant in all other objects.
          blocked: `[B, cause, effect]`, edges to leave out, if the window has no candidates.
          outcome: the next frame, to infer what caused it.
          noise: from such an inference, to replay under it.
        """
        chex.assert_rank([window.states, window.present, window.action], [4, 3, 3])
        window = jax.tree.map(jnp.asarray, window)
        seen, scene = observe(self.schema, window), window.types.shape
        nodes = self.encoding.encode(seen, window.walls)
        near = window.candidates if graph is None else graph
        require(
            window.links is not None or not self.has_links,
            "this model's step needs the window's `links`; `predict` and `control` infer them",
        )
        causes: Causes | Weighted
        within_reach = None
        if isinstance(self.causes, Mechanisms | Factored):
            senders, causes = self.causes(window, self.schema.unit, near, blocked)
        else:
            near = self._neighbours(window, seen, nodes, blocked) if near is None else near
            senders, causes, within_reach = self._judge(
                seen, nodes, jnp.asarray(near), window.links
            )
        direct = len(senders) if causes.via is None else causes.via.shape[1]
        active = causes.expected
        if (
            graph is not None and causes.via is None
        ):  # In a chain, a parent may act through another.
            active = active.at[:direct].set(causes.valid[:direct])
        forecast = change = causes.predict(active)

        def by_object(x: Array) -> jax.Array:
            return jnp.reshape(x.T, (*scene, len(x)))

        def acting(active: jax.Array) -> jax.Array:
            """The outside causes, in an order that is the same in any scene."""
            parents = jnp.where(active[:direct] > 0, senders[:direct] % scene[1], NOBODY)
            return by_object(jnp.concatenate([jnp.sort(parents, 0), active[direct:-OWN_EVENTS]]))

        def probabilities(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
            edges, acted = self._probabilities(causes, logits, senders, seen.types, within_reach)
            return by_object(edges), acted.reshape(scene) * window.present[:, -1]

        posterior = None
        if outcome is not None:
            moved, known = (x[:, 0] for x in changes(self.schema, window, seen, outcome))
            actual = jnp.where(known, self.encoding.encode_change(nodes, moved).T, forecast)
            inferred, log_odds = causes.infer(actual)
            inferred = jnp.where(known, inferred, active)
            posterior = Posterior(
                *probabilities(jnp.where(known, log_odds, causes.logits)),
                noise=Noise(acting(inferred), *map(by_object, causes.residuals(actual, inferred))),
                change=by_object(actual),
                error=by_object(actual - forecast),
                known=jnp.reshape(known, scene),
            )
            if isinstance(causes, Weighted) and causes.weigh:
                posterior = posterior._replace(evidence=by_object(known * causes.weigh(actual)))
        if noise is not None:
            same = (acting(active) == noise.causes).all(-1, keepdims=True)
            change += jnp.where(same, noise.whole, noise.own).reshape(-1, len(change)).T
        influence = jnp.where(causes.valid, causes.influence, 0)[:direct]
        if causes.via is not None:
            influence = (causes.via * influence).max(1).at[:direct].max(influence)
        edge_probs, action_probs = probabilities(causes.logits)
        outside = self.support.outside(self.schema, seen, window.walls).any(1).reshape(scene)
        reward = termination = pushes = None
        if isinstance(causes, Weighted):
            reward, pushes = causes.reward, causes.action_influence
        if self.reward_model:
            reward = self.reward_model(nodes, forecast.T, window.present[:, -1])
        if self.termination_model:
            odds = self.termination_model(nodes, forecast.T, window.present[:, -1])
            termination = jax.nn.sigmoid(odds)
        if self.signals:
            inputs = self.signals.read(window, self.schema.unit, forecast.reshape(scene))
            earned, termination = self.signals(inputs)
            reward = earned if reward is None else reward
        return Step(
            change=self._decode(window, seen, nodes, change.T),
            senders=by_object(jnp.where(senders == NOBODY, NOBODY, senders % scene[1])),
            edge_probs=edge_probs,
            influence=by_object(influence),
            action_probs=action_probs,
            action_influence=None if pushes is None else by_object(pushes),
            in_range=jnp.asarray(~(outside & window.present[:, -1])),
            reward=reward,
            termination=termination,
            posterior=posterior,
        )

    def predict(self, data: Trajectories, *, extrapolate: bool = False) -> predictions.Prediction:
        """Every graph and next state. Data that does not fit raises, unless `extrapolate`."""
        return predictions.predict(self, data, extrapolate)

    def edges(
        self, data: Trajectories, frames: np.ndarray | None = None, *, extrapolate: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Streams the edges between objects that g gives 0.5 or more, in `frames [E, T]` or all.

        Yields:
          (episode, step, cause, effect) as `[R, 4]`, in that order, and probabilities `[R]`.
        """
        found = predictions.edge_list(self, data, frames, extrapolate)
        return ((piece.pairs, piece.probabilities) for piece in found)

    def next_states(
        self, data: Trajectories, graphs: np.ndarray, *, extrapolate: bool = False
    ) -> np.ndarray:
        """f alone: `[E, T, N, D]` under `graphs [E, T, N, N]`, exactly constant in non-parents."""
        return predictions.next_states(self, data, graphs, extrapolate)

    @property
    def chains(self) -> bool:
        """Whether it follows chains of impulses within a step."""
        return isinstance(self.causes, Gated) and self.causes.units is not None

    @property
    def has_links(self) -> bool:
        """Whether a step depends on links that only the episode shows."""
        causes = self.causes
        if isinstance(causes, Smooth):
            return causes.scales.share is not None
        return isinstance(causes, Linked) or (isinstance(causes, Mechanisms) and causes.switches)

    @property
    def has_rewards(self) -> bool:
        return self.mean_reward is not None

    @property
    def mean_reward(self) -> float | None:
        """In training. None if the data had no rewards."""
        if isinstance(self.causes, Mechanisms) and self.causes.has_reward:
            return float(self.causes.rewards[0])
        if self.signals and self.signals.has_reward:
            return self.signals.centre
        return self.reward_model.centre if self.reward_model else None

    @property
    def terminates(self) -> bool:
        """Whether it foresees the end of an episode."""
        return bool(self.termination_model or (self.signals and self.signals.termination))

    def count_candidates(self, crowd: int) -> int:
        """How many others each object is shown, in frames of so many."""
        others = max(1, crowd - 1)
        if isinstance(self.causes, Linked) or not (
            self.schema.layout.position or self.schema.variables
        ):
            return others
        return min(others, self.causes.candidates + chains.FURTHER_CANDIDATES * self.chains)

    def count_parents(self, crowd: int) -> int:
        """How many of those may act on it directly."""
        return min(self.count_candidates(crowd), self.causes.candidates if self.chains else crowd)

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def _neighbours(
        self, window: Window, seen: Observations, nodes: Nodes, blocked: Array | None
    ) -> jax.Array:
        size, count = window.types.shape
        allowed = seen.ready.reshape(size, 1, count)
        if blocked is not None:
            allowed = allowed & ~blocked.swapaxes(1, 2)
        points = nodes.position.reshape(size, count, nodes.position.shape[1])
        period = jnp.asarray(self.schema.period / self.encoding.length)
        return nearest_on_device(points, allowed, self.count_candidates(count), period)

    def _judge(
        self, seen: Observations, nodes: Nodes, near: jax.Array, links: Array | None
    ) -> tuple[jax.Array, Causes | Weighted, jax.Array | None]:
        """The senders `[K, M]` as rows, less those that cannot act, and all causes.

        Last is None or, for each direct sender, the probability that some action makes it meet.
        """
        assert not isinstance(self.causes, Mechanisms | Factored)
        size, count, width = near.shape
        rows, ready = jnp.arange(size * count), jnp.asarray(seen.ready)
        near = near.reshape(-1, width)
        senders = (rows // count * count)[:, None] + near
        allowed = (near != NOBODY) & ready[:, None] & ready[senders] & self.has_edges
        period = self.schema.period / self.encoding.length
        batch = gather(nodes, rows, jnp.where(allowed, senders, NOBODY), period, count)
        offset = batch.senders.position - batch.own.position
        distance = jnp.sqrt(jnp.square(offset).sum(0)) * self.encoding.length
        senders = jnp.where(batch.valid & (distance <= self.support.reach), senders.T, NOBODY)
        direct = senders[: self.causes.candidates if self.chains else None]
        batch = gather(nodes, rows, direct.T, period, count)
        if links is not None:
            batch = batch.replace(
                links=jnp.moveaxis(links[rows // count, direct % count, rows % count], -1, 0)
            )
        causes, within_reach = self.causes, None
        steered = self.encoding.steering is not None and self.encoding.judges_lone_pairs
        if steered and isinstance(causes, Gated) and self.encoding.moved is not None:
            limits = self.support.limits[:, -self.schema.actions :]
            within_reach = could_meet(causes, self.encoding, limits, seen, batch, direct)
        return senders, causes(batch, senders), within_reach

    def _probabilities(
        self,
        causes: Causes | Weighted,
        logits: jax.Array,
        senders: jax.Array,
        types: Array,
        within_reach: jax.Array | None,
    ) -> tuple[jax.Array, jax.Array]:
        """From `logits [S, M]`, those of each sender `[K, M]` and of the action `[M]`."""
        direct = len(senders) if causes.via is None else causes.via.shape[1]
        chances = jnp.where(causes.valid, jax.nn.sigmoid(logits), 0)
        edges = chances[:direct]
        if causes.via is not None:
            edges = jnp.minimum(causes.via, edges).max(1).at[:direct].max(edges)
        has_gate = self.schema.actions and len(chances) > direct  # Else f always sees any action.
        acted = jnp.full(senders.shape[1], float(bool(self.schema.actions)))
        acted = chances[direct] if has_gate else acted
        if self.encoding.moved is not None:
            tested = jnp.asarray(self.encoding.moved)[types]
            # Steering acts at every step. Without it, the gate still says when.
            always = (tested == 1) & (self.encoding.steering is not None)
            # The test leaves out contacts, in which the action may be a kick or a grip.
            in_contact = jnp.minimum(acted, edges.max(0))
            acted = jnp.where(tested == 0, in_contact, jnp.where(always, 1.0, acted))
        if has_gate and self.encoding.steering is not None:
            # The action also reaches whoever meets an object that it has steered.
            meets = edges if within_reach is None else edges.at[:direct].max(within_reach)
            acted = jnp.maximum(acted, jnp.minimum(meets, acted[senders]).max(0))
        return edges, acted

    def _decode(self, window: Window, seen: Observations, nodes: Nodes, change: Array) -> jax.Array:
        """From an encoded `change [M, D]` to `Step.change`."""
        schema, last = self.schema, jnp.asarray(window.states[:, -1])
        moved = self.encoding.decode_change(nodes, change) + seen.correction
        moved = (moved / schema.space.scale).reshape(*last.shape[:2], -1) * schema.unit
        moved = moved.astype(last.dtype)
        result = jnp.zeros_like(last).at[..., schema.modelled].set(moved)
        if schema.derived:
            columns, axes = np.array(schema.derived), np.array(schema.layout.position)
            rate = (moved * schema.space.scale)[..., axes] / schema.filter.dt
            result = result.at[..., columns].set(rate - last[..., columns])
        after = last[..., schema.modelled] + moved
        return result.at[..., schema.modelled].add(schema.space.confine(after) - after)

    def __repr__(self) -> str:
        features = self.schema.feature_names or len(self.schema.origin)
        return f"Model(features={features}, causes={type(self.causes).__name__.lower()})"


_CHILDREN = (
    "schema",
    "encoding",
    "support",
    "causes",
    "reward_model",
    "termination_model",
    "signals",
)
# Settings and reports stay out of the pytree. `register_dataclass` has `drop_fields` for that, but
# it fails in jax 0.7, which Colab has.
jax.tree_util.register_pytree_with_keys(
    Model,
    lambda model: (
        [(jax.tree_util.GetAttrKey(name), getattr(model, name)) for name in _CHILDREN],
        model.has_edges,
    ),
    lambda has_edges, children: Model(
        **dict(zip(_CHILDREN, children, strict=True)), has_edges=has_edges
    ),
)
