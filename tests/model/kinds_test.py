import itertools

import chex
import jax
import numpy as np
import pytest

from causal_jax.learn import mixtures
from causal_jax.model import kinds, links, markov


class BeliefsTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_they_equal_a_sum_over_all_paths(self):
        fits, shares = np.random.default_rng(0).normal(size=(5, 3)), np.array([0.5, 0.3, 0.2])
        moves = 0.8 * np.eye(3) + 0.2 * shares
        paths = np.array([*itertools.product(range(3), repeat=5)])
        prior = shares[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(1)
        past, whole = self.variant(markov.beliefs)(fits, shares, 0.2)
        for t in range(5):
            for found, seen in ((past, t), (whole, 5)):
                weight = prior * np.exp(fits[range(5), paths][:, :seen].sum(1))
                expected = np.bincount(paths[:, t], weight) / weight.sum()
                np.testing.assert_allclose(found[t], expected, atol=1e-5)


def test_one_sided_links_are_found_though_the_senders_messages_are_alike():
    rng, others = np.random.default_rng(0), ~np.eye(6, dtype=bool)
    strengths, true = np.float32([0, -1, 1]), rng.integers(3, size=(4, 6, 6)) * others
    messages = 8 * rng.normal(size=(4, 6, 30, 1, 6)) + 40 * rng.normal(size=(4, 6, 30, 1, 1))
    messages *= others[:, None, None]
    changes = (messages * strengths[true][:, :, None, None]).sum(-1) + rng.normal(
        size=(4, 6, 30, 1)
    )
    prior = kinds.Kinds(np.full(3, 1 / 3), strengths, np.full(3, 0.01), mutual=0.0, rate=0.0)
    found = jax.jit(kinds.infer)(kinds.Equations(messages, changes), prior)
    np.testing.assert_array_equal(found.probs[:, :, :, 0].argmax(0) * others, true)


@pytest.mark.parametrize("strengths", [[0, 1], [0, -1, 1], [0, 0.4, 1, 2]])
def test_the_number_of_kinds_comes_from_the_data(strengths):
    rng = np.random.default_rng(0)
    estimate = rng.choice(strengths, 3000) + 0.04 * rng.normal(size=3000)
    found = mixtures.fit_kinds(estimate, np.full(3000, 0.04**-2))
    np.testing.assert_allclose(found.strengths, strengths, atol=0.02)
    np.testing.assert_allclose(found.shares, 1 / len(strengths), atol=0.03)


def test_a_link_that_may_switch_grows_surer_for_long_and_is_given_up_once_cut():
    rng, others = np.random.default_rng(0), ~np.eye(2, dtype=bool)
    messages = 0.5 * rng.normal(size=(100, 2, 192, 1, 2)) * others[:, None, None]
    acts = np.arange(192)[:, None] < 96
    changes = acts * messages.sum(-1) + rng.standard_t(3, (100, 2, 192, 1))
    prior = kinds.Kinds(np.full(2, 0.5), np.array([0.0, 1]), np.full(2, 0.01), 0.0, rate=0.002)
    equations = kinds.Equations(np.float32(messages), np.float32(changes))
    sure = links.foretell(prior, equations, switches=True)[0][:, 0, :, 1].mean(0)
    assert sure[0] == pytest.approx(0.5, abs=0.01)
    assert sure[8] + 0.05 < sure[32] < sure[96] - 0.05 and sure[-1] < 0.5
