import chex
import jax.numpy as jnp
import numpy as np
from scipy import stats

from causal_jax.model import inference
from causal_jax.model.networks import Effects


class InferenceTest(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_log_odds_match_scipy_and_the_true_causes_are_found(self):
        rng = np.random.default_rng(0)
        means, variances = 3 * np.eye(4)[..., None], rng.uniform(0.01, 0.02, (4, 4, 1))
        base = Effects(jnp.zeros((4, 1, 1)), jnp.full((4, 1, 1), 0.01))
        change, prior = means[:, [1, 3]].sum(1), np.full((4, 1), -2.0)
        active, log_odds = self.variant(inference.infer)(
            change, base, Effects(means, variances), prior, np.eye(4, 1, dtype=bool), jnp.zeros(())
        )
        np.testing.assert_array_equal(active[:, 0], [0, 1, 0, 1])

        def density(causes):
            scale = np.diag(0.01 + variances[:, [*causes], 0].sum(1))
            return stats.multivariate_t(means[:, [*causes], 0].sum(1), scale, 3).logpdf(
                change[:, 0]
            )

        expected = [density({1, 3} | {i}) - density({1, 3} - {i}) - 2 for i in range(4)]
        np.testing.assert_allclose(log_odds[:, 0], expected, rtol=1e-3)
