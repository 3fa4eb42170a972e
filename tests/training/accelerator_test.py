"""What only pays on an accelerator, checked on any backend."""

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import control
from causal_jax.learn.gated import Learner, Loss, apart
from causal_jax.learn.objectives import Update
from causal_jax.learn.table import Table, read_sample
from causal_jax.training import loop

KEY = jax.random.key(0)


@pytest.fixture
def backend(monkeypatch):
    """Has the library take the paths of the named backend, on whichever device there is."""
    return lambda name: monkeypatch.setattr(jax, "default_backend", lambda: name)


@pytest.fixture(scope="module")
def table(gas_model, fresh_gas):
    frames = np.insert(np.argwhere(fresh_gas.live), 0, 0, axis=1)
    sample = read_sample(gas_model.schema, fresh_gas, frames, 15, 4)
    return Table.encode(sample, gas_model.schema, gas_model.encoding)


def test_a_chunk_is_gathered_and_trained_without_a_copy_to_or_from_the_host(
    gas_model, table, backend
):
    rng, parts, causes = np.random.default_rng(0), cj.Parts(), gas_model.causes
    trainer = loop.Trainer(Loss(parts.objective, causes.networks), apart(parts.optimizer))
    rows, ones = rng.integers(len(table.usable), size=(50, 256)), np.ones((50, 256), np.float32)
    noise = np.float32(rng.logistic(size=(50, causes.networks.count_slots(4), 256)))
    rates = dict.fromkeys(causes.params, np.full(50, 1e-4, np.float32))
    state = trainer.init(causes.params)
    expected = trainer.run(state, [(Update(table.batch(rows), noise, ones), rates)])

    backend("gpu")
    table.device_batch(rows, ones)  # The table goes to the device once.
    state, rows, noise, ones, rates = loop.spread((state, rows, noise, ones, rates), split=False)
    with jax.transfer_guard("disallow_explicit"):
        batches = Update(table.device_batch(rows, ones), noise, ones)
        found, _ = loop._scan(trainer)(state, batches, rates)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.slow
def test_neighbours_from_the_device_give_the_same_predictions(gas_model, fresh_gas, backend):
    present = fresh_gas.presence.copy()
    present[:, 20:30, 3] = False
    data = fresh_gas.replace(present=present)
    backend("cpu")
    expected = gas_model.predict(data)
    backend("gpu")
    found = gas_model.predict(data)
    np.testing.assert_array_equal(found.edge_probs >= 0.5, expected.edge_probs >= 0.5)
    np.testing.assert_allclose(found.next_states, expected.next_states, atol=1e-2)


def test_a_planning_step_needs_no_copy(pusher_model, pusher):
    planner = control.Planner(control.Learned(pusher_model, pusher), moves=2, hold=1, samples=8)
    state = jax.device_put(pusher.states[0, 0])
    expected = planner(KEY, state)
    with jax.transfer_guard("disallow_explicit"):
        found = planner(KEY, state)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.xdist_group("gas_model")
def test_a_second_run_with_a_model_of_the_same_shape_compiles_nothing(fresh_gas, caplog):
    config = cj.DiscoverConfig(updates=200, candidates=4)
    parts = cj.Parts(learner=Learner(selects=False))  # Or chance could choose another shape.
    cj.discover(fresh_gas, KEY, config, parts=parts)
    other = fresh_gas.replace(states=2 * fresh_gas.states, bounds=2 * fresh_gas.bounds)
    with jax.log_compiles():
        cj.discover(other, jax.random.key(1), config, parts=parts)
    assert not [x[:80] for x in caplog.messages if x.startswith("Compiling")]


def test_a_second_world_of_the_same_shape_compiles_nothing_and_is_its_own(
    pusher_model, pusher, caplog
):
    params = jax.tree.map(lambda x: 0.9 * x, pusher_model.causes.params)
    other = pusher_model.replace(causes=pusher_model.causes.replace(params=params))
    first, second = (control.Learned(x, pusher) for x in (pusher_model, other))
    start, actions = pusher.states[0, 0], pusher.actions[0, :1]
    before = control.rollout(first, KEY, start, actions=actions)
    with jax.log_compiles():
        after = control.rollout(second, KEY, start, actions=actions)
    assert not [x[:80] for x in caplog.messages if x.startswith("Compiling")]
    assert not np.array_equal(before.states, after.states)
