import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.learn.objectives import Update
from causal_jax.model.causes import Weighted
from causal_jax.model.encoding import Batch, Nodes, Shape, gather
from causal_jax.thesis import buffer
from causal_jax.thesis.objectives import SquaredError
from causal_jax.thesis.variants import VARIANTS, Turns

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def small_gas():
    return cj.simulate(cj.HardSpheres(4), KEY, episodes=8)


def test_reinforce_has_the_gradient_of_the_expected_loss():
    # Two objects a frame. An edge removes an error of 1, so the expected loss is 1 - sigmoid(l).
    size = 100_000
    valid = np.ones((1, size), bool)

    def networks(logit, _):
        logits = logit * valid
        return Weighted(logits, valid, jax.nn.sigmoid(logits), lambda weights: 1.0 * weights, None)

    batch = Batch(None, None, valid, None, np.ones((1, size)), np.ones(size), None, None)
    update = Update(batch, np.random.default_rng(0).logistic(size=(1, size)), None)
    slope = jax.grad(lambda logit: SquaredError(sampled=True)(networks, logit, update)[0])(0.0)
    assert slope == pytest.approx(-0.25, abs=0.01)


def test_the_buffer_keeps_frames_over_twice_the_recent_loss_and_replays_them():
    def frames(values):
        values = np.repeat(np.float32(values), 2)
        return Batch(
            None, None, np.ones((1, len(values)), bool), None, values[None], values, None, None
        )

    kept, new = jax.device_put(buffer.ErrorBuffer(0.25).init(frames([0]))), np.ones(1000, bool)
    kept = buffer.keep_bad(kept, frames(np.zeros(1000)), np.ones(1000), new)
    loss = np.tile([1.9, 2.1], 500)
    kept = buffer.keep_bad(kept, frames(loss), loss, new)
    assert kept.added == 500
    uniform = np.random.default_rng(0).random((2, 1000))
    batch, new = buffer.replay(kept, frames(np.zeros(1000)), uniform)
    np.testing.assert_allclose(batch.weight, np.repeat(2.1 * ~new, 2), rtol=1e-6)
    assert new.mean() == pytest.approx(0.75, abs=0.04)


def test_turns_alternate():
    rates = Turns(2, 1)(np.zeros((2, 3)))
    assert rates["graph"].ravel().tolist() == [1, 1, 0, 1, 1, 0]
    assert (rates["graph"] != rates["dynamics"]).all()


def test_a_thesis_model_ignores_the_truth_and_its_batch_and_is_stored(small_gas, tmp_path):
    config = cj.DiscoverConfig(variant="weighted", updates=100)
    model = cj.discover(small_gas, KEY, config)
    cj.save_model(cj.discover(small_gas.replace(graphs=None), KEY, config), tmp_path)
    whole, part = model.predict(small_gas), cj.load_model(tmp_path).predict(small_gas.episode(3, 5))
    np.testing.assert_allclose(whole.next_states[3, :5], part.next_states[0], atol=1e-3)
    assert model.curves["g_gradient_layer_3"][0] > 0
    with pytest.raises(cj.InputError, match="same 4 objects"):
        model.predict(cj.Trajectories(small_gas.states[:, :, :3]))


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_has_a_loss_and_a_prediction(name):
    parts, shape = VARIANTS[name], Shape(2, 0, 2, 4, (True, True))
    networks, ones = parts.networks(shape, 12), np.ones((8, 8), np.float32)
    nodes = Nodes(*[ones[:, :2]] * 6, *[ones[:, :0]] * 7)
    batch = gather(nodes, np.arange(8), np.int32(ones[:, :3]), np.zeros(2), 4).replace(
        change=ones[:4]
    )
    update = Update(batch, ones[: networks.count_slots(3)], ones[0])

    def run(params):
        causes = networks(params, batch)
        return parts.objective(networks, params, update)[0], causes.predict(causes.expected)

    loss, change = jax.eval_shape(run, networks.init(np.random.default_rng(0), batch))
    assert loss.shape == () and change.shape == (4, 8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variant": "best"}, "unknown variant"),
        ({"buffer_rate": 0.5}, "no setting buffer_rate"),
        ({"variant": "true_graph"}, "needs data with graphs"),
    ],
)
def test_settings_that_do_not_fit_are_refused(small_gas, settings, message):
    with pytest.raises(cj.InputError, match=message):
        cj.discover(small_gas.replace(graphs=None), KEY, cj.DiscoverConfig(**settings))
