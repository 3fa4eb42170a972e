import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import control


def test_the_gas_is_learned_without_labels(gas_model):
    report = gas_model.report
    assert report["f1"] > 0.95 and report["average_precision"] > 0.95
    assert report["velocity_mse_ratio"] < 0.15
    assert report["verdict"] == "interaction"
    assert report["train_transitions"] + report["held_out_transitions"] == 48 * 200


def test_actions_and_rewards_are_learned(pusher_model, pusher):
    report = pusher_model.report
    assert report["f1"] > 0.8 and report["action"]["f1"] > 0.9
    assert report["reward_mse_ratio"] < 0.05
    prediction = pusher_model.predict(pusher)
    assert (prediction.action_probs[..., 0] > 0.5).mean() > 0.95
    assert np.corrcoef(prediction.rewards.ravel(), pusher.rewards.ravel())[0, 1] > 0.97


def test_chains_find_parents_that_never_touch(gas_model):
    data = cj.simulate(cj.HardSpheres(), jax.random.key(2), episodes=8)
    one_way = data.graphs & ~data.graphs.swapaxes(2, 3)
    assert gas_model.chains
    assert (gas_model.predict(data).edge_probs[one_way] >= 0.5).mean() > 0.6


def test_an_object_that_is_knocked_into_a_wall_bounces_within_the_step(gas_model):
    pair = cj.HardSpheres(2, box=150)
    start = np.float32([[118.6, 75, 200, 0], [138.8, 75, 0, 0]])
    states = np.stack([start, pair.step(jax.random.key(0), start).state])[None]
    assert states[0, 1, 1, 2] == pytest.approx(-200)
    data = cj.Trajectories(states, pair.feature_names, bounds=pair.bounds)
    np.testing.assert_allclose(gas_model.predict(data).next_states[0, 0], states[0, 1], atol=40)


def test_influence_is_the_size_of_the_kick(gas_model, fresh_gas):
    influence = gas_model.predict(fresh_gas).influence
    kick = np.linalg.norm(np.diff(fresh_gas.states[..., 2:], axis=1), axis=-1)
    one_parent = fresh_gas.graphs.sum(2) == 2
    assert np.corrcoef(influence.sum(2)[one_parent], kick[one_parent])[0, 1] > 0.85
    assert influence.min() == 0 and influence[~fresh_gas.graphs].mean() < 1e-3


def test_a_second_model_of_the_same_shape_compiles_nothing(gas_model, fresh_gas):
    gas_model.predict(fresh_gas)
    params = jax.tree.map(lambda x: 0.5 * x, gas_model.causes.params)
    other = gas_model.replace(causes=gas_model.causes.replace(params=params))
    with jax.no_tracing():
        assert other.predict(fresh_gas, extrapolate=True).influence.any()


def test_the_next_frame_changes_only_the_posterior(gas_model, fresh_gas):
    states = fresh_gas.states.copy()
    states[:, 31:] = states[::-1, 31:]
    present = fresh_gas.presence.copy()
    present[:, 31:, 0] = False
    before = gas_model.predict(fresh_gas)
    after = gas_model.predict(fresh_gas.replace(states=states, present=present))
    np.testing.assert_array_equal(before.edge_probs[:, :31], after.edge_probs[:, :31])
    np.testing.assert_array_equal(before.influence[:, :31], after.influence[:, :31])
    np.testing.assert_array_equal(before.next_states[:, :31], after.next_states[:, :31])
    assert (before.edge_posteriors[:, 30] != after.edge_posteriors[:, 30]).any()


@pytest.mark.parametrize("chains", [False, True])
def test_f_is_exactly_constant_in_non_parents(gas_model, fresh_gas, chains):
    causes = gas_model.causes if chains else gas_model.causes.replace(units=None)
    model, graphs = gas_model.replace(causes=causes), fresh_gas.graphs
    before = model.next_states(fresh_gas, graphs)
    for target in range(0, 15, 3):
        states = fresh_gas.states.copy()
        strangers = ~graphs[..., target, None]
        states[:, :-1] = np.where(strangers, np.roll(states, 1, 0)[:, :-1], states[:, :-1])
        after = model.next_states(fresh_gas.replace(states=states), graphs)
        np.testing.assert_array_equal(before[:, :, target], after[:, :, target])
    alone = model.next_states(fresh_gas, np.zeros_like(graphs))
    assert (before != alone).any(-1)[graphs.sum(2) > 1].mean() > 0.9


def test_predictions_obey_the_predicted_graph(gas_model, fresh_gas):
    prediction = gas_model.predict(fresh_gas)
    obeyed = gas_model.next_states(fresh_gas, prediction.edge_probs >= 0.5)
    np.testing.assert_allclose(prediction.next_states, obeyed, atol=1e-2)


def test_relabelling_objects_relabels_the_results(gas_model, fresh_gas):
    order = np.random.default_rng(0).permutation(15)
    before = gas_model.predict(fresh_gas)
    after = gas_model.predict(fresh_gas.replace(states=fresh_gas.states[:, :, order], graphs=None))
    np.testing.assert_allclose(after.next_states, before.next_states[:, :, order], atol=1e-3)
    for name in ("edge_probs", "edge_posteriors"):
        expected = getattr(before, name)[:, :, order][..., order]
        np.testing.assert_allclose(getattr(after, name), expected, atol=1e-4)


def test_features_are_matched_by_name(gas_model, fresh_gas):
    order = [2, 0, 3, 1]
    data = fresh_gas.replace(
        states=fresh_gas.states[..., order], feature_names=["VX", "x", "vy", "Y"]
    )
    expected = gas_model.predict(fresh_gas).next_states[..., order]
    np.testing.assert_array_equal(gas_model.predict(data).next_states, expected)


def test_absent_objects_have_no_edges(gas_model, fresh_gas):
    states, present = fresh_gas.states.copy(), fresh_gas.presence.copy()
    states[:, :, 14], present[:, :, 14] = np.nan, False
    probs = gas_model.predict(fresh_gas.replace(states=states, present=present)).edge_probs
    without = gas_model.predict(fresh_gas.replace(states=states[:, :, :14], graphs=None))
    assert not probs[:, :, 14].any() and not probs[..., 14].any()
    np.testing.assert_allclose(probs[:, :, :14, :14], without.edge_probs, atol=1e-4)


def test_the_model_carries_to_a_larger_arena(gas_model):
    data = cj.simulate(cj.HardSpheres(1000), jax.random.key(0), episodes=1, steps=30)
    report = cj.evaluate(gas_model, data)
    assert report["f1"] > 0.95 and report["velocity_mse_ratio"] < 0.15


def test_states_far_outside_training_are_refused(gas_model, fresh_gas):
    faster = fresh_gas.replace(states=fresh_gas.states * np.float32([1, 1, 10, 10]))
    with pytest.raises(cj.InputError, match=r"vx runs from .* far outside"):
        gas_model.predict(faster)
    assert np.isfinite(gas_model.predict(faster, extrapolate=True).next_states).all()
    with pytest.raises(cj.InputError, match=r"far outside|far closer"):
        gas_model.predict(fresh_gas.replace(states=fresh_gas.states / 100))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda states: states[:, ::2], "2 times as far in a step"),
        (lambda states: states * np.float32([1, 1, 0.01, 0.01]), "100 times as far in a step"),
        (lambda states: states * np.float32(0.8), "the units, the frame rate or the objects"),
    ],
)
def test_another_frame_rate_or_unit_is_refused_by_name(gas_model, fresh_gas, change, cause):
    data = cj.Trajectories(change(fresh_gas.states), fresh_gas.feature_names)
    for use in (
        gas_model.predict,
        lambda data: control.counterfactual(control.Learned(gas_model, data), data),
    ):
        with pytest.raises(cj.InputError, match=cause):
            use(data)


def test_a_few_states_out_of_range_are_marked_and_the_rest_answered(gas_model, fresh_gas):
    states = fresh_gas.states.copy()
    states[1, 20:25, 3, 0] += 400
    before, after = map(gas_model.predict, (fresh_gas, fresh_gas.replace(states=states)))
    assert np.argwhere(~after.in_range).tolist() == [[1, t, 3] for t in range(20, 25)]
    np.testing.assert_array_equal(before.next_states[:, :20], after.next_states[:, :20])


def test_dense_predictions_of_too_many_objects_name_the_edge_list(gas_model):
    data = cj.Trajectories(np.zeros((1, 11, 10_000, 4), np.float32))
    with pytest.raises(cj.InputError, match="edge list"):
        gas_model.predict(data)


def test_a_saved_model_predicts_the_same(pusher_model, pusher, tmp_path):
    cj.save_model(pusher_model, tmp_path)
    loaded = cj.load_model(tmp_path)
    np.testing.assert_equal(vars(loaded.predict(pusher)), vars(pusher_model.predict(pusher)))
    assert loaded.config == pusher_model.config
    assert loaded.report["f1"] == pusher_model.report["f1"]
    np.savez(tmp_path / "model.npz", **{**np.load(tmp_path / "model.npz"), "format_version": 9})
    with pytest.raises(cj.InputError, match="upgrade"):
        cj.load_model(tmp_path)


def test_unknown_types_and_missing_actions_are_refused(pusher_model, pusher):
    with pytest.raises(cj.InputError, match="knows the types"):
        pusher_model.predict(pusher.replace(types=pusher.types + 1))
    with pytest.raises(cj.InputError, match="2 action columns"):
        pusher_model.predict(pusher.replace(actions=None))
