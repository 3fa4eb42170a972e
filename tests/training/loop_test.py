import os
import subprocess
import sys

import jax
import numpy as np
import optax

from causal_jax.training.loop import Trainer


def test_descent_matches_its_closed_form_and_state_is_carried():
    def loss(params, count, target):
        value = 0.5 * ((params - target) ** 2).mean()
        return value, (count + 1, {"loss": value})

    trainer = Trainer(loss, optax.identity(), tuple(jax.devices()))
    chunk = np.full((5, 8), 2.0), np.full(5, 0.1)
    reports = []
    state = trainer.run(trainer.init(np.float32(0), 0), [chunk] * 3, reports.append)
    np.testing.assert_allclose(state.params, 2 - 2 * 0.9**15, rtol=1e-5)
    assert state.carry == 15
    expected = (2 * 0.81 ** np.arange(15)).reshape(3, 5).mean(1)
    np.testing.assert_allclose([report["loss"] for report in reports], expected, rtol=1e-4)


def test_two_devices_share_a_batch():
    code = """
import jax, numpy as np, optax
from causal_jax.training.loop import Trainer
loss = lambda params, carry, target: (0.5 * ((params - target) ** 2).mean(), (carry, {}))
trainer = Trainer(loss, optax.identity(), tuple(jax.devices("cpu")))
chunk = np.arange(8.0)[None], np.ones(1)
print(len(trainer.devices), trainer.run(trainer.init(np.float32(0)), [chunk]).params)
"""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == ["2", "3.5"]
