"""An agent's reward beside its baselines, on the very same episodes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax import scm
from causal_jax.meta import bayes, insight, oracles
from causal_jax.meta.agent import Agent
from causal_jax.meta.episodes import Player
from causal_jax.meta.models import Sampler, Split, signed_edges
from causal_jax.meta.quiz import Quiz, QuizState
from causal_jax.meta.tasks import draw_tasks
from causal_jax.training.devices import map_on_cores
from causal_jax.training.layers import Params

BASELINES = ("associative_oracle", "cause_effect_oracle", "counterfactual_oracle", "bayes_optimal")
CASES = ("has_parents", "confounded", "tied")
_BATCH = 1000

Records = dict[str, np.ndarray]


def evaluate(
    agent: Agent,
    key: jax.Array,
    models: Sampler | None = None,
    *,
    episodes: int = 30_000,
    bayes_episodes: int = 2000,
) -> dict[str, Any]:
    """The report of `causal-jax quiz`: held-out models first, then all under `all_graphs`."""
    quiz, key = agent.quiz(models), jax.random.wrap_key_data(jax.random.key_data(key))
    held_out, everything = (
        _record(agent, quiz, jax.random.fold_in(key, int(split)), split, episodes, bayes_episodes)
        for split in (Split.TEST, Split.ALL)
    )
    cases = {
        f"{'' if value else 'not_'}{case}": _summarise(held_out, held_out[case] == value)
        for case in CASES
        for value in (True, False)
    }
    return {
        **_summarise(held_out),
        "cases": cases,
        "all_graphs": _summarise(everything),
        **insight.describe_probes(held_out["probes"], agent.num_visible),
        **insight.read_graphs(held_out["memories"], held_out["edges"]),
    }


def _summarise(records: Records, chosen: np.ndarray | None = None) -> dict[str, Any]:
    """Mean rewards, and the agent's paired difference from each baseline.

    The Bayes-optimal answer is worked out for only the first episodes. Its mean is the agent's
    mean over all of them, less the paired difference on those.
    """
    rows = np.arange(len(records["reward"])) if chosen is None else np.flatnonzero(chosen)
    reward = _mean(records["reward"][rows])
    summary: dict[str, Any] = {"episodes": len(rows), "reward": reward and reward["mean"]}
    summary["reward_standard_error"] = reward and reward["standard_error"]
    differences = {}
    for name in BASELINES:
        known = rows[rows < len(records.get(name, ()))]
        lead = _mean(records["reward"][known] - records[name][known]) if len(known) else None
        summary[name] = reward and lead and reward["mean"] - lead["mean"]
        differences[name] = lead
    return {**summary, "reward_minus": differences}


def _mean(values: np.ndarray) -> dict[str, float] | None:
    if len(values) < 2:
        return None
    error = values.std(ddof=1, dtype=float) / len(values) ** 0.5
    return {"mean": float(values.mean(dtype=float)), "standard_error": float(error)}


def _record(
    agent: Agent, quiz: Quiz, key: jax.Array, split: Split, episodes: int, bayes_episodes: int
) -> Records:
    """Arrays with a row for each episode, or for the first few where they are costly."""

    def play(start: int) -> Records:
        batch_key = jax.random.fold_in(key, start)
        found = jax.device_get(_play(agent.player, quiz, agent.params, batch_key, int(split)))
        seen = found.pop("values"), found["probes"], found.pop("cue")
        outcome, wanted = found.pop("outcome"), bayes_episodes - start
        if wanted > 0 and bayes.can_list(quiz):
            expected = bayes.expectations(quiz, *(array[:wanted] for array in seen))
            found["bayes_optimal"] = np.asarray(oracles.earns(expected, outcome[:wanted]))
        if split != Split.TEST or start >= insight.EPISODES:
            del found["memories"], found["edges"]
        return found

    batches = list(map_on_cores(play, range(0, episodes, _BATCH)))
    return {name: np.concatenate([b[name] for b in batches if name in b]) for name in batches[0]}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _play(player: Player, quiz: Quiz, params: Params, key: jax.Array, split: Split) -> dict:
    keys = jax.random.split(key, _BATCH + 2)
    state, tasks = draw_tasks(quiz, keys[-1], split, _BATCH)
    gumbel = jax.random.gumbel(keys[-2], (quiz.info_steps, quiz.num_visible, _BATCH))
    played = player.play(params, tasks, gumbel, greedy=True)
    memories = jax.tree.leaves(played.memories)[0].reshape(quiz.info_steps, -1, _BATCH)
    seen = {
        "values": played.values,
        "probes": played.probes,
        "memories": memories[:, : insight.MOST_UNITS],
        "outcome": tasks.outcome,
    }
    judge = jax.vmap(functools.partial(_judge, quiz.cue_value), -1)
    return {
        **{name: jnp.moveaxis(value, -1, 0) for name, value in seen.items()},
        **judge(keys[:_BATCH], state, tasks.outcome, played.scores.argmax(0)),
    }


def _judge(
    value: float, key: jax.Array, state: QuizState, outcome: jax.Array, answer: jax.Array
) -> dict:
    expected, graph, cued = (
        oracles.cause_effect(key, state, value),
        state.model.graph,
        state.cue + 1,
    )
    found = {
        "reward": outcome[answer],
        "cause_effect_oracle": oracles.earns(expected, outcome),
        # It knows the model and all the noise. Only the counterfactual quiz shows any of that.
        "counterfactual_oracle": outcome.max(),
        "has_parents": graph[:, cued].any(),
        "confounded": _confounded(graph, cued),
        "tied": oracles.best(expected).sum() > 1,
        "cue": state.cue,
        "edges": signed_edges(state.model)[1:, 1:],
    }
    if isinstance(state.model, scm.LinearGaussian):
        found["associative_oracle"] = oracles.earns(oracles.associative(state, value), outcome)
    return found


def _confounded(graph: jax.Array, cued: jax.Array) -> jax.Array:
    """Whether some node causes both the cued one and, by a path around it, another visible one."""
    is_cued = jnp.arange(len(graph)) == cued
    reach = graph & ~is_cued[:, None]
    for _ in range(len(graph).bit_length()):
        reach |= (reach[:, :, None] & reach).any(1)
    return (reach[:, cued] & (reach & ~is_cued).any(1)).any()
