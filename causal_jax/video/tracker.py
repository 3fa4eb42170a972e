"""From each frame's blobs to objects that keep their names."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.cluster import hierarchy

from causal_jax.video.blobs import Blob, split_at_necks
from causal_jax.video.touching import Outline, separate

PATIENCE = 50  # Frames for which a hidden object is still expected.
_SETTLING = 4  # Sightings, before which a track is soon dropped if it is missed.
# The most that one object changes in log area and log elongation, and in colour.
_SAME_FORM, _SAME_COLOUR = np.array([0.35, 0.6]), 100.0
_WHOLE = 0.08  # A smaller change in log area is never a sign that part of an object is hidden.
_LOCATED, _FOLLOWED = 0.7, 0.25  # The visible share that gives a position, and a rough one.
_SURPRISE, _FIRST_STEP = 0.03, 0.1  # Shares of the picture's diagonal.
_JITTER = 0.4  # Pixels. Smaller changes of velocity are averaged, to foresee a hidden path.
_MEMORY = 0.05  # The weight of a new frame in a track's running means.


class Sighting(NamedTuple):
    track: int
    blob: Blob
    alone: bool  # It touches no other object.
    may_be_cut: bool  # It is new or at the border, so only later will its whole size be known.


@dataclasses.dataclass(eq=False)
class Track:
    """One object.

    Attributes:
      name: counted from 0.
      model: the last blob that showed it whole and alone.
      position, angle: where it is thought to be, and how far it has turned from `model`.
      area, wobble: its running mean area, and how far its log area usually is from that.
      last: where and when it was last located.
      velocity: in pixels a frame.
      sightings: how often it was located.
      grown: its area when it last grew clearly while coming into view, and its sightings then.
      missed: for how many frames nothing of it has been seen.
      misfit: the first of a run of blobs that had one size, but not its own.
    """

    name: int
    model: Blob
    position: complex
    area: float
    last: tuple[complex, float]
    angle: float = 0.0
    wobble: float = _WHOLE / 2
    velocity: complex = 0j
    sightings: int = 1
    grown: tuple[float, int] = 0.0, 0
    missed: int = 0
    misfit: Blob | None = None
    _outline: Outline | None = None

    @property
    def outline(self) -> Outline:
        if self._outline is None or self._outline.blob is not self.model:
            self._outline = Outline(self.model)
        return self._outline

    def is_whole(self, blob: Blob, slack: float = 0.0) -> bool:
        """An animal's area varies, and so it is allowed more than a ball's."""
        return abs(math.log(blob.area / self.area)) < max(_WHOLE, 4 * self.wobble) + slack

    def locate(self, centre: complex, time: float, *, is_shrinking: bool = False) -> None:
        """As it slips behind something its centroid lags, which says nothing of its velocity."""
        change = (centre - self.last[0]) / (time - self.last[1]) - self.velocity
        weight = 0.3 if abs(change) < _JITTER else 1
        self.velocity += change * weight * (not is_shrinking)
        self.position, self.last, self.misfit = centre, (centre, time), None
        self.sightings, self.missed = self.sightings + 1, 0


class Tracker:
    """Follows objects through one episode, a frame at a time."""

    def __init__(self, forms: np.ndarray, names: "itertools.count[int]") -> None:
        """`forms [F, 2]` are those of blobs from all over the recording."""
        self.tracks: list[Track] = []
        self._forms, self._names, self._time = forms, names, -1.0

    def step(self, blobs: Sequence[Blob], picture: np.ndarray, time: float) -> list[Sighting]:
        """The objects that can be located in a frame. `time` is in usual frames, and must rise."""
        for track in self.tracks:
            track.position += track.velocity * (time - self._time)
            track.missed += 1
        self._time = time
        owners = self._match(blobs, picture)
        sightings, unexplained = [], []
        for tracks, group in self._group(blobs, owners):
            if not tracks:
                unexplained += group
            elif len(tracks) == len(group) == 1:
                sightings += self._follow(tracks[0], group[0], picture)
            else:
                sightings += self._share(tracks, group, picture)
        self.tracks = [track for track in self.tracks if _is_expected(track, picture)]
        for blob in unexplained:
            for part in split_at_necks(blob, self._forms, picture):
                track = Track(next(self._names), part, part.centre, part.area, (part.centre, time))
                self.tracks.append(track)
                sightings.append(Sighting(track.name, part, part is blob, True))
        return sightings

    def _match(self, blobs: Sequence[Blob], picture: np.ndarray) -> dict[Blob, Track]:
        """Pairs tracks with blobs that could be that object alone."""
        tracks, diagonal = self.tracks, math.hypot(*picture.shape[:2])
        if not tracks or not blobs:
            return {}
        due = np.array([[x.position] for x in tracks])
        radius = np.array([[x.model.radius] for x in tracks])
        # An object may bounce, or be struck by any that can get to it.
        speed = np.array([abs(x.velocity) for x in tracks])
        can_strike = abs(due - due.T) < radius + radius.T + 2 * speed
        reach = _SURPRISE * diagonal + 2 * radius + 2 * (speed * can_strike).max(1, keepdims=True)
        reach += [[_FIRST_STEP * diagonal * (x.sightings == 1)] for x in tracks]
        apart = abs(due - [x.centre for x in blobs])
        form, colour = _compare_looks(tracks, blobs, picture)
        # A blob just where it is due may be that object, bent or partly hidden.
        unlike = np.maximum(np.where(apart < radius, np.minimum(form, 0.7), form), colour)
        # Among look-alikes distance must decide, so a small difference in look costs next to
        # nothing. An object that was just seen goes before one that was not.
        costs = (apart / reach) ** 2 + unlike**4 / 2 + [[0.02 * (x.missed > 1)] for x in tracks]
        costs = np.where(unlike < 1, costs.clip(max=1), 1)
        pairs = zip(*optimize.linear_sum_assignment(costs), strict=True)
        return {blobs[j]: tracks[i] for i, j in pairs if costs[i, j] < 1}

    def _group(
        self, blobs: Sequence[Blob], owners: dict[Blob, Track]
    ) -> list[tuple[list[Track], list[Blob]]]:
        """Tracks with the blobs that they share. One without a blob joins those at its place."""
        groups = hierarchy.DisjointSet([*self.tracks, *blobs])
        for blob, track in owners.items():
            groups.merge(blob, track)
        centres, radii = np.array([x.centre for x in blobs]), np.array([x.radius for x in blobs])
        # One whose blob is too small may have been cut in two.
        matched = {x for blob, x in owners.items() if blob.area > x.area or x.is_whole(blob)}
        for track in self.tracks:
            if track in matched or track.sightings == 1 < track.missed:
                continue
            radius, gaps = track.model.radius, {}
            reach = radius + (2 + track.missed / 4) * abs(track.velocity)
            for i in np.flatnonzero(abs(centres - track.position) < 2 * radii + reach):
                blob = blobs[int(i)]
                gap = abs(blob.points - track.position).min()
                has_room = (
                    owners.get(blob, track) is track
                    or blob.area - owners[blob].area > track.area / 3
                )
                # On top of another colour it shows, though the blob is no larger for it.
                has_room |= math.dist(blob.colour, track.model.colour) > _SAME_COLOUR
                if gap < (reach if has_room else radius / 2):
                    gaps[blob] = gap + radius * (not has_room)
            for blob, gap in gaps.items():
                is_piece = blob not in owners and blob.area < track.area and gap < radius
                if is_piece or (gap == min(gaps.values()) and track not in owners.values()):
                    groups.merge(blob, track)
        # Sets have no order, and the same video must give the same table.
        members: dict[Blob | Track, tuple[list[Track], list[Blob]]] = {}
        for track in self.tracks:
            members.setdefault(groups[track], ([], []))[0].append(track)
        for blob in blobs:
            members.setdefault(groups[blob], ([], []))[1].append(blob)
        return [group for group in members.values() if group[1]]

    def _follow(self, track: Track, blob: Blob, picture: np.ndarray) -> list[Sighting]:
        """One object in one blob."""
        is_emerging, is_whole = _is_emerging(track, picture), track.is_whole(blob)
        if is_emerging and blob.area > track.area:
            track.area, is_whole = blob.area, True
        elif not blob.at_border(picture):
            # A running median, so that the times when it is partly hidden do not count.
            is_above = abs(math.log(blob.area / track.area)) > track.wobble
            track.wobble = min(
                max(track.wobble * (1 + _MEMORY * (2 * is_above - 1)), _WHOLE / 8), 2 * _WHOLE
            )
            track.area += _MEMORY * (blob.area - track.area) * is_whole
        if is_whole:
            if is_emerging and blob.area > track.grown[0] * (1 + _WHOLE):
                track.grown = blob.area, track.sightings
            is_shrinking = (
                blob.area < track.area * (1 - 2 * track.wobble) and blob.area < track.model.area
            )
            track.model, track.angle = blob, 0.0
            track.locate(blob.centre, self._time, is_shrinking=is_shrinking)
            return [Sighting(track.name, blob, True, is_emerging or blob.at_border(picture))]
        # Behind something, a blob's size keeps changing. If it travels at a size that is common,
        # the track was wrong about its object: it may have been two.
        if not track.misfit or abs(math.log(blob.area / track.misfit.area)) > 2 * _WHOLE:
            track.misfit = blob
        has_travelled = abs(blob.centre - track.misfit.centre) > 2 * track.model.radius
        usual = track.model.count_alike(self._forms)
        is_wrong = has_travelled and (
            blob.area > track.area or 2 * blob.count_alike(self._forms) >= usual
        )
        track.missed = PATIENCE + 1 if is_wrong else 0
        if blob.area < track.area:
            # The less of it is seen, the further its centre may be from that of the blob.
            offset = track.position - blob.centre
            most = track.model.radius * max(0, 1 - blob.area / track.area)
            track.position = blob.centre + offset * min(1, most / (abs(offset) or 1))
        elif part := separate([blob], [track.outline], [track.position], [0], picture)[0].part:
            track.position = part.centre
        return []

    def _share(self, tracks: list[Track], blobs: list[Blob], picture: np.ndarray) -> list[Sighting]:
        """Objects that touch, or one in pieces."""
        poses = [x.position for x in tracks], [x.angle for x in tracks]
        found = separate(blobs, [x.outline for x in tracks], *poses, picture)
        sightings = []
        for track, (part, angle, visible) in zip(tracks, found, strict=True):
            if part and visible > _LOCATED * track.area and track.is_whole(part, _WHOLE):
                track.angle = angle
                track.locate(part.centre, self._time)
                sightings.append(Sighting(track.name, part, False, part.at_border(picture)))
            elif part and visible > _FOLLOWED * track.area:
                track.position, track.angle, track.missed = part.centre, angle, 0
        return sightings


def _compare_looks(
    tracks: Sequence[Track], blobs: Sequence[Blob], picture: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In form and in colour, `[tracks, blobs]`: from 0 for the same to 1 or more for another."""
    known = np.log([[(x.area, x.model.elongation)] for x in tracks])
    change = (np.log([(x.area, x.elongation) for x in blobs]) - known) / _SAME_FORM
    emerging = np.array([[_is_emerging(track, picture)] for track in tracks])
    form = abs(change).max(2)
    form = np.where(emerging & (change[..., 0] > 0), np.minimum(form, 0.5), form)
    colours = np.array([[x.model.colour] for x in tracks]) - [x.colour for x in blobs]
    return form, np.linalg.norm(colours, axis=2) / _SAME_COLOUR


def _is_emerging(track: Track, picture: np.ndarray) -> bool:
    """Whether more of the object may yet come into view."""
    return track.sightings < track.grown[1] + 2 * _SETTLING or track.model.at_border(picture)


def _is_expected(track: Track, picture: np.ndarray) -> bool:
    height, width = picture.shape[:2]
    in_view = 0 <= track.position.real < width and 0 <= track.position.imag < height
    patience = PATIENCE if track.sightings >= _SETTLING else 2
    return track.missed <= patience * in_view
