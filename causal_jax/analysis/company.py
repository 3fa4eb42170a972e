"""Tests of a model's edges against other company: other senders, of whom the same could be true.

A neighbour can improve a forecast without acting, by giving away the place, the time or the wind.
So each held-out object keeps its own past and future, and is given company that gives away as much:

- other times: the rest of its episode, moved in time. Places stay as they are.
- other episodes: the rest of another episode, at the same step. That keeps any shared schedule.
- other senders: others of its own frame, at the distances of another time. That keeps the wind.

If objects do not interact, the real company is one more such draw, and predicts no better.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.corpus import Corpus, list_frames
from causal_jax.learn.partners import weigh_pairs
from causal_jax.learn.scoring import read_types, score, within_reach
from causal_jax.learn.table import Table, as_rows, concatenate, map_tiles
from causal_jax.model.encoding import linear_inputs
from causal_jax.model.gated import Gated
from causal_jax.model.model import Model
from causal_jax.model.smooth import Smooth
from causal_jax.model.space import nearest

_SHIFTS = (1, -1, 2, -2, 3, -3)  # In units of at most a seventh of an episode.
_DRAWS = 3
_USUAL_SHIFT, _LEAST_SHIFT, _LEAST_EPISODES = 32, 3, 4
_MARGIN = 0.95  # More training alone may take off a little of the error.
_TRAINED_PAIRS = 2_000_000  # Each for one step.
_STRETCH = 32  # Steps. One object's stretch counts as one piece of evidence.


class Estimate(NamedTuple):
    value: float
    standard_error: float

    @property
    def sigmas(self) -> float:
        return self.value / self.standard_error if self.standard_error else 0.0

    def pooled(self, other: "Estimate", share: float) -> "Estimate":
        """With an independent estimate from a `share` of all the data, by Stouffer's method."""
        sigmas = (1 - share) ** 0.5 * self.sigmas + share**0.5 * other.sigmas
        error = float(np.hypot((1 - share) * self.standard_error, share * other.standard_error))
        return Estimate(sigmas * error, error)


class Scores(NamedTuple):
    """Of the forecast of one step."""

    log_likelihood: np.ndarray  # [R]
    errors: np.ndarray  # [R, D], encoded


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """A model, with a table of frames that it was not trained on."""

    model: Model
    corpus: Corpus
    table: Table

    @property
    def causes(self) -> Gated | Smooth:
        assert isinstance(self.model.causes, Gated | Smooth)
        return self.model.causes

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """`[R]`, those with a recorded step."""
        return np.flatnonzero(self.table.usable)

    @functools.cached_property
    def frames(self) -> np.ndarray:
        """`[R, 3]`, the file, episode and step of each row."""
        return self.table.frames[self.rows // self.table.crowd]

    @functools.cached_property
    def types(self) -> np.ndarray:
        """`[R]`, each row's index into the schema's `type_names`, or 0 if it has none."""
        return read_types(self.model, self.table)[self.rows]

    @functools.cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """`[R]` each: three ways to group rows into pieces that may be independent."""
        who = self.table.identities.ravel()[self.rows]
        episode, stretch = _label(*self.frames.T[:2]), self.frames[:, 2] // _STRETCH
        return {
            "object_stretches": _label(episode, stretch, who),
            "stretches": _label(episode, stretch),
            "tracks": _label(episode, who),
        }

    @functools.cached_property
    def real(self) -> Scores:
        """Of the model, in its real company."""
        return self.score(self.causes, self.table)

    def score(self, causes: Gated | Smooth, table: Table) -> Scores:
        """Any partners in a stretch are inferred from training and from the stretches beside it."""
        if isinstance(causes, Smooth) and (share := causes.scales.share) is not None:
            pair, odd = self._label_pairs(table), self.frames[:, 2] // _STRETCH % 2 == 1
            links = np.full(pair.shape, share, np.float32)
            table = dataclasses.replace(table, links=links.copy())
            odds = special.logit(share) + self._trained_evidence[pair]
            for half in (odd, ~odd):
                evidence = weigh_pairs(causes, table, pair, self.rows[~half])
                links[self.rows[half]] = special.expit(odds + evidence[pair])[self.rows[half]]
            table = dataclasses.replace(table, links=links)
        found: tuple = table.map(functools.partial(score, causes), self.rows)
        return Scores(found[0], found[1].T)

    def _find_scopes(self, frames: np.ndarray) -> np.ndarray:
        """`[F]`, a key that `frames [F, 3]` share if the same pairs are partners in them."""
        assert isinstance(self.causes, Smooth)
        episodes = frames[:, 0].astype(np.int64) << 32 | frames[:, 1]
        return np.asarray(episodes * (not self.causes.scales.by_name))

    @functools.cached_property
    def _scopes(self) -> np.ndarray:
        return np.unique(self._find_scopes(self.table.frames))

    def _label_pairs(self, table: Table) -> np.ndarray:
        """`[M, K]`, a number for each scope, place and sender's place, the same in any table."""
        crowd, scope = table.crowd, self._scopes.searchsorted(self._find_scopes(table.frames))
        effect = (scope[:, None] * crowd + np.arange(crowd)).reshape(-1, 1)
        return np.asarray(effect * crowd + table.senders % crowd)

    @functools.cached_property
    def _trained_evidence(self) -> np.ndarray:
        """For each of those, the nats for a link from the training steps of its scope."""
        assert isinstance(self.causes, Smooth)
        total = np.zeros(len(self._scopes) * self.table.crowd**2)
        frames = list_frames(self.corpus.train)
        frames = frames[np.isin(self._find_scopes(frames), self._scopes)]
        frames = frames[:: 1 + len(frames) * self.table.crowd**2 // _TRAINED_PAIRS]
        if len(frames):
            table = within_reach(self.model, self._read(frames, self.table.candidates))
            links = np.full(table.senders.shape, self.causes.scales.share, np.float32)
            table, rows = dataclasses.replace(table, links=links), np.flatnonzero(table.usable)
            evidence = weigh_pairs(self.causes, table, self._label_pairs(table), rows)
            total[: len(evidence)] = evidence
        return total

    def mean(self, values: np.ndarray) -> Estimate:
        """Of `values [R]`, with the larger of the errors by object and stretch, and by stretch."""
        centred = values - values.mean()
        sums = (np.bincount(self.groups[by], centred) for by in ("object_stretches", "stretches"))
        return Estimate(float(values.mean()), max(map(_norm, sums)) / len(values))

    def gain(self, others: Sequence[np.ndarray]) -> Estimate | None:
        """How much likelier the real company makes each number than `others`, each `[R]`.

        The error is the spread among the draws of company, with rows summed over each kind of
        group. At the finest, the real company counts among them, so one lucky event proves nothing.
        A stretch in which some company is wildly wrong counts for less, whichever company that is.
        """
        if len(others) < 2:
            return None
        scores = np.stack([self.real.log_likelihood, *others]).astype(float)
        finest, variances = self.groups["object_stretches"], []
        spread = np.var([np.bincount(finest, row) for row in scores], 0)
        if spread.any():
            scores /= (
                np.maximum(1, spread / np.median(spread[spread > 1e-3 * spread.mean()]))[finest]
                ** 0.5
            )
        for name, group in self.groups.items():
            sums = np.stack([np.bincount(group, row) for row in scores])
            variances.append(sums[name != "object_stretches" :].var(0, ddof=1).sum())
        error = (max(variances) * (1 + 1 / len(others))) ** 0.5
        return Estimate(float((scores[0] - scores[1:]).mean()), float(error / len(self.rows)))

    def other_times(self) -> Estimate | None:
        return self.gain([self._with_company(frames) for frames in self._shifted_frames])

    def other_episodes(self, rng: np.random.Generator) -> Estimate | None:
        live, episode, starts = self._live
        if len(starts) < _LEAST_EPISODES:
            return None
        # Each episode gets the same few others throughout, for as long as each of those lasts.
        span, mine = live[:, 2].max() + 1, self._live_index
        keys, ahead = (
            episode * span + live[:, 2],
            1 + rng.permutation(len(starts) - 1)[: 8 * _DRAWS],
        )
        wanted = (episode[mine] + ahead[:, None]) % len(starts) * span + live[mine, 2]
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        there = keys[found] == wanted
        first = np.argsort(~there, axis=0, kind="stable")[:_DRAWS]
        draws = np.take_along_axis(np.where(there, found, mine), first, 0)
        return self.gain([self._with_company(live[index]) for index in draws])

    def beyond_frame_mean(self, errors: np.ndarray, errors_alone: np.ndarray) -> Estimate:
        """The share of squared error that edges remove, besides any that a whole frame shares.

        It stands in for `other_senders` without positions, where all others are senders already.
        """
        frame = self.rows // self.table.crowd

        def centred(values: np.ndarray) -> np.ndarray:
            return values - frame_sums(values, frame) / np.bincount(frame)[frame, None]

        # The wind also changes what an object's own state says, so that goes too.
        own = centred(np.asarray(linear_inputs(self.table.nodes))[self.rows])
        left = (
            x - own @ np.linalg.lstsq(own, x, rcond=1e-6)[0]
            for x in map(centred, (errors, errors_alone))
        )
        together, alone = (np.square(x).sum(1) for x in left)
        return self.mean((_MARGIN * alone - together) / np.square(errors_alone).sum(1).mean())

    def other_senders(self, rng: np.random.Generator) -> Estimate | None:
        table, crowd = self.table, self.table.crowd
        ready, scores = table.ready.reshape(-1, crowd), []
        for frames in self._shifted_frames[:_DRAWS] or [rng.permutation(table.frames)] * _DRAWS:
            # Each object takes the others in a random ring, which starts after itself.
            ring = np.argsort(np.where(ready, rng.random(ready.shape), 2), axis=1)
            count, turn = ready.sum(1).clip(1)[:, None, None], np.argsort(ring, axis=1)[..., None]
            ahead = (turn + 1 + np.arange(table.candidates)) % count
            places = np.take_along_axis(ring[:, None], ahead, 2).reshape(table.senders.shape)
            senders = np.where(table.senders == NOBODY, NOBODY, as_rows(places, crowd))
            strangers, donor = table.with_senders(senders), self._read(frames, table.candidates)

            def fit(
                rows: np.ndarray, strangers: Table = strangers, donor: Table = donor
            ) -> jax.Array:
                found, theirs = (
                    strangers.batch(rows),
                    np.where(donor.ready[rows], rows, rows - rows % crowd),
                )
                listed = (donor.senders[theirs] != NOBODY)[..., None]
                offsets = np.where(listed, donor.offsets(theirs), table.offsets(rows))
                moved = found.senders._replace(position=found.own.position + offsets.T)
                return score(self.causes, dataclasses.replace(found, senders=moved))[0]

            scores.append(np.asarray(map_tiles(fit, table.tiles(self.rows), len(self.rows))))
        return self.gain(scores)

    @functools.cached_property
    def _live(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All frames with a transition `[L, 3]`, the episode of each, and each episode's first."""
        live = list_frames(self.corpus.live)
        episode = _label(*live.T[:2])
        return live, episode, np.flatnonzero(np.diff(episode, prepend=-1))

    @functools.cached_property
    def _live_index(self) -> np.ndarray:
        """`[F]`, where the table's frames are among those."""
        live, frames = self._live[0], self.table.frames
        return _label(*np.concatenate([live, frames]).T)[len(live) :]

    @functools.cached_property
    def _shifted_frames(self) -> list[np.ndarray]:
        """The table's frames, moved round their episodes. Empty if those are too short."""
        (live, episode, starts), mine, encoding = self._live, self._live_index, self.model.encoding
        start, length = starts[episode[mine]], np.bincount(episode)[episode[mine]]
        # Long enough to pass a few neighbours, and short enough to keep slow changes of the scene.
        wanted = max(_USUAL_SHIFT, int(3 * encoding.length / encoding.stride))
        shift = np.minimum(wanted, length // (len(_SHIFTS) + 1))
        if np.median(shift) < _LEAST_SHIFT:
            return []
        return [live[start + (mine - start + times * shift) % length] for times in _SHIFTS]

    def _read(self, frames: np.ndarray, candidates: int) -> Table:
        sample = self.corpus.read(self.model.schema, frames, candidates, targets=False)
        return Table.encode(sample, self.model.schema, self.model.encoding)

    def _with_company(self, frames: np.ndarray) -> np.ndarray:
        """`[R]`, the log-likelihood of each row among the objects of other `frames [F, 3]`."""
        table, other = self.table, self._read(frames, 0)
        scene = (*table.identities.shape, len(table.period))
        near = nearest(
            np.reshape(other.nodes.position, scene),
            other.ready.reshape(scene[:2]),
            table.candidates,
            table.period,
            queries=np.reshape(table.nodes.position, scene),
            itself=_find(table.identities, other.identities),
        )
        senders = as_rows(near.reshape(table.senders.shape), table.crowd)
        both = dataclasses.replace(
            table,
            nodes=concatenate([table.nodes, other.nodes]),
            senders=np.where(senders == NOBODY, NOBODY, senders + len(senders)),
            identities=np.concatenate([table.identities, other.identities]),
        )
        return self.score(self.causes, within_reach(self.model, both)).log_likelihood


def frame_sums(values: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """For each row of `values [R, X]`, the sum over its `frame [R]`."""
    return np.stack([np.bincount(frame, column) for column in values.T], 1)[frame]


def _find(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each of `wanted [F, N]`, its first place in the same frame of `among`, or `NOBODY`."""
    offset = np.arange(len(wanted))[:, None] * (max(wanted.max(), among.max()) + 1)
    keys, first = np.unique(among + offset, return_index=True)
    index = np.searchsorted(keys, wanted + offset).clip(max=len(keys) - 1)
    return np.where(keys[index] == wanted + offset, first[index] % among.shape[1], NOBODY)


def _label(*columns: np.ndarray) -> np.ndarray:
    keys = np.ravel_multi_index(columns, [int(column.max(initial=0)) + 1 for column in columns])
    return np.unique(keys, return_inverse=True)[1]


def _norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values))
