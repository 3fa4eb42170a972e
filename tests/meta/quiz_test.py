import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import causal_jax as cj
from causal_jax import meta, scm
from causal_jax.meta import bayes, models, oracles, tasks
from causal_jax.meta.gym import QuizEnv
from causal_jax.meta.quiz import QuizState

KEY = jax.random.key(0)
CHAIN = np.diag([1.0, 1, -1, 1], 1)  # hidden -> 0 -> 1 -| 2 -> 3


def all_weights(nodes):
    weights = np.zeros((3 ** (nodes * (nodes - 1) // 2), nodes, nodes), np.float32)
    pairs = np.triu_indices(nodes, 1)
    weights[:, *pairs] = list(itertools.product((-1, 0, 1), repeat=len(pairs[0])))
    return weights


def shuffled(weights):
    for order in itertools.permutations(range(1, weights.shape[1])):
        yield weights[:, [0, *order]][:, :, [0, *order]]


def test_the_oracles_exact_values_over_all_graphs():
    def rewards(weights, cue):
        state = QuizState(scm.linear_gaussian(weights, 0.1), cue, None, None)
        means = oracles.cause_effect(KEY, state)
        return means.max(), oracles.earns(oracles.associative(state), means)

    each = jax.jit(jax.vmap(jax.vmap(rewards, (0, None)), (None, 0)))(all_weights(5), jnp.arange(4))
    np.testing.assert_allclose(np.mean(each, (1, 2), dtype=float), [2.311, 2.098], atol=5e-4)


def test_a_tenth_of_the_classes_is_held_out_whatever_the_shuffle():
    sign = jax.jit(jax.vmap(lambda weights: models.signature(scm.additive(weights))))
    first, *others = map(sign, shuffled(all_weights(5)))
    for signatures in others:
        np.testing.assert_array_equal(signatures, first)
    codes = [
        (w + 1).astype(int).reshape(len(w), -1) @ 3 ** np.arange(25)
        for w in shuffled(all_weights(5))
    ]
    classes = np.unique(first)
    assert len(classes) > 0.99 * len(np.unique(np.min(codes, 0)))
    assert (classes % 10 == 0).mean() == pytest.approx(0.1, abs=0.01)


def test_drawn_models_keep_to_their_split_and_are_shuffled_evenly():
    draw = jax.jit(jax.vmap(lambda key, split: meta.Quiz().init(key, split)[0].model, (0, None)))
    train, test, every = (draw(jax.random.split(KEY, 5000), int(split)) for split in meta.Split)
    assert not np.intersect1d(*(jax.vmap(models.signature)(m) for m in (train, test))).size
    expected = (1 - np.eye(5)) / 3
    expected[0], expected[:, 0] = 2 / 3, 0
    np.testing.assert_allclose(every.graph.mean(0), expected, atol=0.03)


def play(mode, actions):
    quiz = meta.Quiz(mode, models=lambda key: scm.linear_gaussian(CHAIN, 0.1))
    state, _ = quiz.init(KEY, meta.Split.ALL)
    state, step, steps = dataclasses.replace(state, cue=1), jax.jit(quiz.step), []
    for key, action in zip(jax.random.split(KEY, 5), actions, strict=True):
        state, observation, done = step(key, state, action)
        steps.append((observation, done))
    return jax.tree.map(lambda *x: np.stack(x), *steps)


def test_an_episode_worked_by_hand():
    seen, done = play("interventional", [0, 2, 6, 1, 7])
    expected = [[5, 5, -5, -5], [0, 0, 5, 5], [0, 0, 0, 0], [0, 5, -5, -5], [0, -5, 5, 5]]
    np.testing.assert_allclose(seen.values, expected, atol=0.7)
    np.testing.assert_array_equal(seen.reward, [0, 0, -10, 0, seen.values[4, 3]])
    np.testing.assert_array_equal(seen.cue[:, 1], [0, 0, 0, 1, 0])
    np.testing.assert_array_equal(done, [0, 0, 0, 0, 1])
    assert play("interventional", [0] * 5)[0].reward[4] == -10


def test_what_a_probe_does_in_each_mode():
    actions = [1, 1, 1, 1, 4]
    np.testing.assert_allclose(play("observational", actions)[0].values[0], 0, atol=0.7)
    np.testing.assert_allclose(
        play("conditional", actions)[0].values[0], [10 / 3, 5, -5, -5], atol=0.5
    )
    last, answer = play("counterfactual", actions)[0].values[3:]
    np.testing.assert_allclose(answer - last, [0, -10, 10, 10], atol=1e-5)


@pytest.mark.parametrize(
    "mode, value, scale",
    [
        ("observational", 5, 0.1),
        ("conditional", 3.7, 0.3),
        ("interventional", 5, 0.1),
        ("counterfactual", -2, 0.5),
    ],
)
def test_the_bayes_answer_matches_a_plain_sum_over_all_graphs(mode, value, scale):
    weights = np.concatenate(list(shuffled(all_weights(4)))).astype(float)
    quiz = meta.Quiz(mode, 2, meta.RandomModels(num_nodes=4, noise_scale=scale), value, -value)

    def mixing(node):
        """With `node` forced: the values that each noise gives, and those that its value gives."""
        cut = weights * (np.arange(4) != node)
        effect = np.linalg.inv(np.eye(4) - cut.swapaxes(1, 2))
        return scale * effect * (np.arange(4) != node), effect[:, :, node]

    for seed, probes in enumerate([[0, 0], [2, 1], [1, 2]]):
        keys = jax.random.split(jax.random.key(seed), 3)
        state, _ = quiz.init(keys[0])
        values, log_posterior = [], 0
        for key, probe in zip(keys[1:], probes, strict=True):
            state, seen = quiz.probe(key, state, probe)
            values.append(seen.values)
            forced = probe + 1 if mode in ("interventional", "counterfactual") else -1
            loadings, pushed = mixing(forced)
            free = [i for i in (1, 2, 3) if i != forced]
            error = (np.append(0, seen.values) - value * pushed * (forced > 0))[:, free]
            covariance = loadings[:, free] @ loadings[:, free].swapaxes(1, 2)
            solved = np.linalg.solve(covariance, error[..., None])
            log_posterior -= (
                (error * solved[..., 0]).sum(1) + np.linalg.slogdet(covariance)[1]
            ) / 2
            if mode == "conditional":
                variance = covariance[:, probe, probe]
                log_posterior += (value**2 / variance + np.log(variance)) / 2
            noise = loadings[:, free].swapaxes(1, 2) @ solved * (mode == "counterfactual")
        loadings, pushed = mixing(int(state.cue) + 1)
        posterior = np.exp(log_posterior - log_posterior.max())
        expected = np.average(-value * pushed + (loadings @ noise)[..., 0], 0, posterior)[1:]
        found = bayes.expectations(quiz, jnp.array([values]), jnp.array([probes]), state.cue[None])
        np.testing.assert_allclose(found[0], expected, atol=5e-3)


def test_scales_are_those_of_the_quiz():
    quiz = meta.Quiz(models=lambda key: scm.linear_gaussian(np.zeros((5, 5)), 0.3), probe_value=40)
    scales = tasks.Scales.measure(tasks.draw_tasks(quiz, jax.random.key(0), meta.Split.ALL, 500)[1])
    expected = 0.3, 40 / 2, (25 / 4 + 0.3**2 * 3 / 4) ** 0.5  # One node in four is forced.
    assert (scales.fine, scales.coarse, scales.reward) == pytest.approx(expected, rel=0.03)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_the_gymnasium_wrapper():
    env = QuizEnv(meta.Quiz(models=lambda key: scm.linear_gaussian(CHAIN, 0.1)), meta.Split.ALL)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step(action) for action in (0, 2, 6, 1, 7)]
    np.testing.assert_allclose(steps[1][0][:4], [0, 0, 5, 5], atol=0.7)
    assert [step[1] for step in steps] == [0, 0, -10, 0, steps[4][0][3]]
    assert [step[2] for step in steps] == [False] * 4 + [True]


def test_conditioning_needs_linear_gaussian_models():
    with pytest.raises(cj.InputError, match="linear Gaussian"):
        meta.Quiz("conditional", models=meta.RandomModels(mechanism="tanh"))
