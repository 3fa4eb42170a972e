import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import scm

KEY = jax.random.key(0)


def sprinkler():
    # Not in causal order, on purpose.
    return scm.from_functions(
        {
            "wet": lambda rain, hose: jnp.maximum(rain, hose),
            "hose": lambda rain, noise: noise < jnp.where(rain, 0.1, 0.5),
            "rain": lambda noise: noise < 0.2,
        },
        noise=jax.random.uniform,
    )


def random_linear(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(5)
    weights = np.triu(rng.normal(size=(5, 5)), 1)[order][:, order]
    scale = rng.uniform(0.5, 2, 5)
    return scm.linear_gaussian(weights, scale), np.linalg.inv(np.eye(5) - weights.T) * scale


class ModelTest(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_seeing_differs_from_doing(self):
        model = sprinkler()
        sample = self.variant(lambda model, key: model.sample(key, 40_000))
        seen = model.named(sample(model, KEY))
        done = model.named(sample(model.do("hose", 1), KEY))
        np.testing.assert_allclose(seen["wet"].mean(), 0.2 + 0.8 * 0.5, atol=0.01)
        np.testing.assert_allclose(seen["rain"][seen["hose"] == 1].mean(), 0.02 / 0.42, atol=0.01)
        np.testing.assert_allclose(done["rain"].mean(), 0.2, atol=0.01)
        assert done["wet"].all()

    @chex.all_variants(with_pmap=False)
    def test_a_counterfactual_holds_the_noise(self):
        model, noise = sprinkler(), jnp.array([0.0, 0.3, 0.1])
        np.testing.assert_array_equal(model.solve(noise), [1, 0, 1])
        had_it_not_rained = self.variant(scm.SCM.counterfactual)(model, noise, 2, 0.0)
        np.testing.assert_array_equal(had_it_not_rained, [1, 1, 0])


@pytest.mark.parametrize("seed", range(3))
def test_conditioning_and_inferred_noise_match_the_closed_form(seed):
    model, mixing = random_linear(seed)
    np.testing.assert_allclose(model.covariance, mixing @ mixing.T, rtol=1e-4, atol=1e-4)
    posterior = jax.jit(scm.LinearGaussian.given_all)(
        model, jnp.array([np.nan, 1, np.nan, -2, np.nan])
    )
    seen = mixing[[1, 3]]
    gain = seen.T @ np.linalg.inv(seen @ seen.T)
    np.testing.assert_allclose(posterior.noise_mean, gain @ [1, -2], atol=1e-4)
    np.testing.assert_allclose(posterior.noise_covariance, np.eye(5) - gain @ seen, atol=1e-4)
    samples = posterior.sample(KEY, 20_000)
    np.testing.assert_allclose(samples[:, [1, 3]] - np.array([1, -2]), 0, atol=1e-3)
    np.testing.assert_allclose(np.cov(samples.T), posterior.covariance, rtol=0.1, atol=0.1)


def test_the_order_of_given_and_do_says_what_is_asked():
    model = scm.linear_gaussian([[0, 2], [0, 0]], names=["dose", "effect"])
    patient = model.given("dose", 1).given("effect", 5).given("effect", 5)
    np.testing.assert_allclose(patient.do("dose", 0).mean, [0, 3], atol=1e-5)
    np.testing.assert_allclose(model.do("effect", 5).given("effect", 5).mean, [0, 5])
    np.testing.assert_allclose(model.given("effect", 5).mean, [2, 5], atol=1e-5)
    means = jax.vmap(lambda dose: model.do("dose", dose).mean)(jnp.arange(3.0))
    np.testing.assert_allclose(means[:, 1], [0, 2, 4])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: scm.linear_gaussian([[0, 1], [1, 0]], names="ab"), "cycle: a -> b -> a"),
        (lambda: scm.linear_gaussian(np.zeros((2, 3))), "square"),
        (lambda: scm.from_functions({"a": lambda b: b}), "does not have"),
        (lambda: sprinkler().do("snow", 1), "no node 'snow'"),
        (lambda: sprinkler().do(3, 1), "no node 3"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(cj.InputError, match=message):
        build()
