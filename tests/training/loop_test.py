import numpy as np
import optax

from causal_jax.training.log import Log, curves
from causal_jax.training.loop import Trainer


def test_descent_matches_its_closed_form_and_state_is_carried():
    def loss(params, count, target):
        value = 0.5 * ((params - target) ** 2).mean()
        return value, (count + 1, {"loss": value})

    trainer = Trainer(loss, optax.identity())
    chunk = np.full((5, 8), 2.0), np.full(5, 0.1)
    log = Log()
    state = trainer.run(trainer.init(np.float32(0), 0), [chunk] * 3, log)
    np.testing.assert_allclose(state.params, 2 - 2 * 0.9**15, rtol=1e-5)
    assert state.carry == 15
    expected = (2 * 0.81 ** np.arange(15)).reshape(3, 5).mean(1)
    np.testing.assert_allclose(curves(log.stages)["loss"], expected, rtol=1e-4)
