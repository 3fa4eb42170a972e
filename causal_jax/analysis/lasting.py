"""Whether the data has lasting links: what a pair did early in a stretch must hold later in it."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from causal_jax.analysis.company import Estimate
from causal_jax.analysis.verdict import Finding, Verdict
from causal_jax.learn import linked
from causal_jax.learn.run import Run
from causal_jax.model import kinds, predictions
from causal_jax.model.linked import Episodes, Linked
from causal_jax.model.space import wrap

_SCREENED_PAIRS, _LEAST_LIKENESS = 200_000, 0.1  # The latter is a correlation.
_SIGMAS = 3.5
_LEAST_GAIN, _CLEAR_GAIN = 0.06, 0.5  # In nats a number.
_SHARE = 0.2  # Of the gain over no links, that the state must leave.
_SMOOTHED = 9  # Steps.
_RINGS, _MOST_FEATURES = 8, 12
_CHECKED_OBJECTS = 10_000


def discover_links(run: Run) -> Finding | None:
    """A model of lasting links with its verdict and figures, or None if the data shows none."""
    # With randomness of its own, a trial that fails changes nothing that follows.
    run = dataclasses.replace(run, rng=run.rng.spawn(1)[0])
    data = linked.read_stretches(run)
    if data is None:
        return None
    assert isinstance(data.model.causes, Linked)
    if not _pairs_differ(data.model.causes, data.train):
        return None
    trial = linked.try_links(run, data)
    company = _gains(trial, trial, data.held_out)["other_times"]
    if company.value < _LEAST_GAIN:
        return None
    gains = _gains(trial, linked.fit_rival(run, data, trial), data.held_out)
    state = gains["state_alone"]
    # Free strengths also soak up an object's own drift, and so gain a little on any data.
    if state.sigmas < _SIGMAS or state.value < max(_LEAST_GAIN, _SHARE * gains["no_edges"].value):
        return None
    if company.sigmas < _SIGMAS and state.value < _CLEAR_GAIN:
        return None
    model = linked.fit_links(run, data, trial)
    reason = (
        "The objects interact through lasting links: what a pair did in the first half of a "
        "held-out stretch predicts the second half better than the state alone does, "
        f"by {state.value:.2g} nats a number, or {state.sigmas:.1f} standard errors."
    )
    figures: dict[str, object] = {f"gain_over_{name}": x._asdict() for name, x in gains.items()}
    errors = np.zeros(2)
    for file, frames in enumerate(run.corpus.tests(_CHECKED_OBJECTS)):
        for _, step in predictions.steps(model, run.corpus.cleaned(file), frames, past=False):
            assert step.posterior is not None
            known = step.posterior.known & (step.senders >= 0).any(-1)
            errors += np.square([step.posterior.error[known], step.posterior.change[known]]).sum(
                (1, 2)
            )
    figures["relative_errors"] = {"model": (share := float(errors[0] / (errors[1] or 1)))}
    model = model.replace(support=model.support.replace(error=share))
    return Finding(model, Verdict("interaction", reason, True), figures, {})


def _pairs_differ(causes: Linked, data: Episodes) -> bool:
    """Whether, beyond what the state explains, a pair pulls alike in both halves of a stretch.

    It is quick, and spares most recordings the trial.
    """
    count, steps, total = data.known.shape
    data = linked.take(data, np.arange(min(total, 4 + _SCREENED_PAIRS // (steps * count**2))))
    half = steps // 2
    taper = np.hanning(half + 2)[1:-1, None]  # It lets a sensor's errors cancel.
    for pull in _pulls(causes, data) if causes.shape.axes else _products(data):
        halves = pull[:, :, : 2 * half].reshape(count**2, 2, half, -1)
        signs = np.sign((halves * taper).sum(2).prod(1))
        pairs = np.count_nonzero(signs)
        if signs.sum() > max(_LEAST_LIKENESS * pairs, _SIGMAS * pairs**0.5):
            return True
    return False


def _products(data: Episodes) -> Iterator[np.ndarray]:
    """`[cause, effect, T, B]` each: an attribute of the sender times a surprise of the receiver."""
    own = np.concatenate([data.nodes.attributes, data.nodes.action, data.ready[None]]) * data.known
    x, y = (v.reshape(len(v), -1).T for v in (own, data.change * data.known))
    left = (y - x @ np.linalg.lstsq(x, y, rcond=1e-4)[0]).T.reshape(data.change.shape)
    valid = ~np.eye(len(data.ready), dtype=bool)[..., None, None] & data.ready[:, None] & data.known
    for attribute in np.asarray(data.nodes.attributes[-_MOST_FEATURES:]):
        for surprise in left[:_MOST_FEATURES]:
            product = (attribute - attribute.mean(1, keepdims=True))[:, None] * surprise
            yield valid * (product - product[valid].mean())


def _pulls(causes: Linked, data: Episodes) -> Iterator[np.ndarray]:
    """`[cause, effect, T, B]` each: what distance leaves of a push, along a vector of the pair."""
    axes, position = causes.shape.axes, np.asarray(data.nodes.position)
    offset = wrap(position[:, :, None] - position[:, None], causes.period.reshape(-1, 1, 1, 1, 1))
    distance = np.linalg.norm(offset, axis=0)
    valid = data.ready[:, None] & data.known & (distance > 0)
    if not valid.any():
        return
    normal = valid * offset / (distance + 1e-9)
    velocity = valid * (data.nodes.velocity[:, :, None] - data.nodes.velocity[:, None])
    push = data.known * data.change[(causes.shape.vectors - 1) * axes :][:axes]
    push = push.clip(*np.quantile(push, [0.002, 0.998]))

    knots = np.quantile(distance[valid], np.linspace(0, 1, _RINGS) ** 2)
    rings = [np.interp(distance, knots, row) for row in np.eye(_RINGS)]
    terms = [(ring * vector).sum(1) for ring in rings for vector in (normal, velocity)]
    terms += map(np.asarray, (data.nodes.velocity, data.nodes.place))
    # From positions alone, a sensor's noise swamps a push, and cancels only over several steps.
    window = np.hanning(_SMOOTHED + 2) if causes.shape.vectors == 1 else np.ones(1)
    push, *terms = (
        ndimage.convolve1d(data.known * x, window, axis=-2, mode="constant") for x in (push, *terms)
    )
    x = np.stack([term.ravel() for term in terms], 1)
    left = push - (x @ np.linalg.lstsq(x, push.ravel(), rcond=1e-4)[0]).reshape(push.shape)

    nearest = distance == np.where(valid, distance, np.inf).min(0)
    for vector in (normal, velocity, nearest * normal):
        yield (vector * left[:, None]).sum(0)


def _gains(causes: Linked, rival: Linked, data: Episodes) -> dict[str, Estimate]:
    """On the later half of each stretch, of links that were inferred from the earlier half."""
    fits, counts = linked.map_stretches(functools.partial(_foretell, causes, rival), data)
    real, *others = fits[counts > 0].T.astype(float)
    gains = {}
    for name, other in zip(("state_alone", "no_edges", "other_times"), others, strict=True):
        gain = real - other
        gains[name] = Estimate(0, 0)
        if len(gain) > 4:  # Twice the variance, since the two ends of a link are not independent.
            gains[name] = Estimate(float(gain.mean()), float(gain.std() * (2 / len(gain)) ** 0.5))
    return gains


@jax.jit
def _foretell(causes: Linked, rival: Linked, episodes: Episodes) -> tuple[jax.Array, jax.Array]:
    """`[B, N, 4]`, the fit under those links, the `rival`, no links, and those of other company.

    Also `[B, N]`, how many numbers were scored.
    """
    steps, terms = episodes.known.shape[1], rival.terms(episodes)
    first, second = slice(steps // 2), slice(steps // 2, None)

    def fits(shift: jax.Array) -> jax.Array:
        ours = causes.terms(episodes, jax.tree.map(lambda x: jnp.roll(x, shift, -1), episodes))
        found = ours.equations()
        early = jax.tree.map(lambda x: x[:, :, first], found)
        strength = kinds.infer(early, causes.kinds, rounds=4).sample[:, :, None]
        theirs = ours.whiten(terms.residual - terms.messages.sum(1)).transpose(3, 1, 2, 0)
        errors = jnp.stack(
            [found.changes - (strength * found.messages).sum(-1), theirs, found.changes]
        )
        return (jnp.log1p(jnp.square(errors[:, :, :, second])) * causes.receives).sum((3, 4))

    real, other = jax.lax.map(fits, jnp.arange(2))
    counts = (episodes.known[:, second].sum(1) * causes.receives.sum()).T
    return jnp.stack([*real, other[0]], -1) / -(2 * counts[..., None] + 1e-9), counts
