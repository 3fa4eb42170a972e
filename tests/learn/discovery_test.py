import jax
import numpy as np
import optax
import pytest

import causal_jax as cj
from causal_jax import envs

KEY = jax.random.key(0)
QUICK = cj.DiscoverConfig(updates=200, candidates=4)


@pytest.mark.xdist_group("gas_model")
def test_the_truth_changes_no_prediction(fresh_gas):
    with_truth, without = (
        cj.discover(data, KEY, QUICK).predict(data)
        for data in (fresh_gas, fresh_gas.replace(graphs=None))
    )
    np.testing.assert_equal(vars(with_truth), vars(without))


@pytest.mark.xdist_group("gas_model")
def test_units_and_origin_do_not_matter(fresh_gas):
    on_a_map = fresh_gas.states * np.array([1e-2, 1e-2, 40, 40]) + [5e5, 6e6, 0, 0]
    first, second = (
        cj.discover(data, KEY, QUICK).curves["dynamics_loss"][0]
        for data in (fresh_gas, fresh_gas.replace(states=on_a_map, bounds=None))
    )
    assert first == pytest.approx(second, abs=0.1)


@pytest.mark.xdist_group("gas_model")
def test_divergence_is_an_error(fresh_gas):
    with pytest.raises(cj.InputError, match="diverged"):
        cj.discover(fresh_gas, KEY, cj.DiscoverConfig(updates=200, candidates=4, learning_rate=1e9))


@pytest.mark.slow
def test_a_model_of_few_objects_finds_more_parents_among_many():
    data = cj.simulate(envs.SoftForces(3, box=2.0), KEY, episodes=64, steps=100)
    model = cj.discover(data, KEY, cj.DiscoverConfig(updates=1500))
    crowd = cj.simulate(envs.SoftForces(), KEY, episodes=2, steps=100)
    assert cj.evaluate(model, crowd, extrapolate=True)["f1"] > 0.9


@pytest.mark.slow
def test_links_without_positions_and_a_constant_feature():
    data = cj.simulate(envs.Switchboard(6), KEY, episodes=64, steps=100)
    model = cj.discover(data, KEY, cj.DiscoverConfig(updates=1500))
    assert model.report["f1"] > 0.9 and model.report["verdict"] == "interaction"
    np.testing.assert_array_equal(model.predict(data).next_states[..., 2], data.states[:, 1:, :, 2])


@pytest.mark.xdist_group("drifters")
@pytest.mark.parametrize(
    ("wind", "episodes", "steps", "verdict"),
    [
        pytest.param(0.0, 64, 100, "no_interaction", marks=pytest.mark.slow),
        pytest.param(2.0, 64, 100, "common_cause", marks=pytest.mark.slow),
        (0.0, 1, 60, "too_little_data"),
    ],
)
def test_the_verdict_where_nothing_interacts(wind, episodes, steps, verdict):
    data = cj.simulate(envs.Drifters(8, wind=wind), KEY, episodes, steps)
    report = cj.discover(data, KEY, cj.DiscoverConfig(updates=1000, candidates=4)).report
    assert report["verdict"] == verdict
    assert report["edge_share"] < 1e-4 or verdict != "no_interaction"


@pytest.mark.parametrize(
    ("shape", "message"),
    [((4, 9, 1, 2), "two objects"), ((1, 2, 3, 2), "too little"), ((4, 9, 300, 2), "limit of 256")],
)
def test_hopeless_data_is_refused(shape, message):
    with pytest.raises(cj.InputError, match=message):
        cj.discover(cj.Trajectories(np.random.default_rng(0).random(shape)), KEY)


def test_parts_and_a_variant_are_not_taken_together(fresh_gas):
    with pytest.raises(cj.InputError, match="either parts or the variant"):
        cj.discover(fresh_gas, KEY, cj.DiscoverConfig(variant="attention"), parts=cj.Parts())


@pytest.mark.xdist_group("gas_model")
def test_a_checkpoint_does_not_resume_under_another_optimiser(fresh_gas, tmp_path):
    def run(optimizer):
        seen, parts = [], cj.Parts(optimizer=optimizer)

        def stop(model):
            if seen:
                raise KeyboardInterrupt
            seen.append(model)

        cj.discover(
            fresh_gas,
            KEY,
            QUICK,
            parts=parts,
            checkpoints=cj.Checkpoints(tmp_path, 0),
            observe=stop,
        )

    with pytest.raises(KeyboardInterrupt):
        run(optax.scale_by_adam(b1=0.9))
    with pytest.raises(cj.InputError, match="other parts"):
        run(optax.scale_by_adam(b1=0.5))


@pytest.mark.xdist_group("smooth")
def test_forces_act_across_the_seam_of_a_box_that_wraps():
    rng, side = np.random.default_rng(0), 12.0
    z, v, frames, graphs = rng.uniform(0, side, (40, 5, 2)), rng.normal(0, 0.3, (40, 5, 2)), [], []
    for _ in range(151):
        offset = (z[:, None] - z[:, :, None] + side / 2) % side - side / 2
        near = np.linalg.norm(offset, axis=-1) < 2
        frames.append(z)
        graphs.append(near)
        v = 0.99 * v + 0.1 * (offset * near[..., None]).sum(1)
        z = (z + v) % side
    data = cj.Trajectories(np.stack(frames, 1), ("x", "y"), graphs=np.stack(graphs[:-1], 1))
    model = cj.discover(data, KEY, cj.DiscoverConfig(updates=1500, candidates=4))
    prediction, points = model.predict(data), data.states[:, :-1]
    across = data.graphs & (abs(points[:, :, None] - points[:, :, :, None]).max(-1) > side / 2)
    assert model.report["chosen"]["periods"] == pytest.approx({"x": side, "y": side}, rel=1e-3)
    assert model.report["f1"] > 0.9 and (prediction.edge_probs[across] > 0.5).mean() > 0.9
    assert np.quantile(abs(prediction.next_states - data.states[:, 1:]), 0.98) < 0.1
