import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import control
from experiments import recordings, tracks

pytestmark = pytest.mark.xdist_group("smooth")
KEY, CONFIG = jax.random.key(0), cj.DiscoverConfig(updates=1500, candidates=4)


@pytest.fixture(scope="module")
def platoon():
    return tracks.followers(np.random.default_rng(0), episodes=40)


@pytest.fixture(scope="module")
def model(platoon):
    return cj.discover(platoon, KEY, CONFIG)


def test_a_late_influence_is_found_in_the_right_direction(model):
    assert model.report["verdict"] == "interaction"
    assert model.report["chosen"]["causes"] == "smooth"
    found = recordings.platoon(model, tracks.followers(np.random.default_rng(1), episodes=5))
    assert found["car_ahead"] == 1 and found["from_behind"] < 0.1


def test_tracks_out_of_step_get_no_interaction_and_no_edges(platoon):
    data = recordings.out_of_step(platoon, np.random.default_rng(0))
    model = cj.discover(data, KEY, CONFIG)
    assert model.report["verdict"] == "no_interaction"
    assert f"{model.report['evidence']['missable_influence']:.2g}" in model.report["explanation"]
    prediction = model.predict(data)
    assert not prediction.influence.any() and not np.triu(prediction.edge_probs, 1).any()


def test_nothing_sees_the_future_and_a_rollout_uses_the_same_past(model, platoon):
    whole, early = model.predict(platoon.episode(0, 199)), model.predict(platoon.episode(0, 60))
    for name in ("edge_probs", "influence", "next_states"):
        np.testing.assert_allclose(getattr(whole, name)[:, :60], getattr(early, name), atol=1e-5)
    world = control.Learned(model, platoon)
    for step in (3, 50):
        ahead = control.rollout(world, KEY, platoon.states[0, : step + 1], steps=1)
        np.testing.assert_allclose(ahead.states[1], whole.next_states[0, step], atol=1e-3)


def test_the_forecast_obeys_its_graph_and_is_stored(model, platoon, tmp_path):
    data = platoon.episode(1, 80)
    cj.save_model(model, tmp_path)
    prediction = cj.load_model(tmp_path).predict(data)
    np.testing.assert_equal(vars(prediction), vars(model.predict(data)))
    graphs = prediction.edge_probs >= 0.5
    np.testing.assert_allclose(model.next_states(data, graphs), prediction.next_states, atol=1e-4)
    graphs[:, :, 4, :4] = False
    moved = data.states + np.eye(5)[4, :, None] * [3, 0]
    before, after = (model.next_states(d, graphs) for d in (data, data.replace(states=moved)))
    np.testing.assert_array_equal(before[:, :, :4], after[:, :, :4])


def test_the_first_frame_after_a_gap_gets_no_edges(model, platoon):
    data = platoon.episode(2, 80)
    present = data.presence & (np.arange(81) != 40)[:, None]
    influence = model.predict(data.replace(present=present)).influence[0]
    assert influence[39].any() and not influence[40:42].any() and influence[42].any()


@pytest.mark.slow
def test_an_influence_that_depends_on_who_is_who_gets_links_from_the_past():
    data = tracks.ducklings(np.random.default_rng(0), count=5, steps=2500, pull=0.2)
    model = cj.discover(data, KEY, CONFIG)
    assert model.report["verdict"] == "interaction" and model.report["precision"] > 0.95
    fresh = tracks.ducklings(np.random.default_rng(1), count=5, steps=400, pull=0.2)
    whole, early = model.predict(fresh), model.predict(fresh.episode(0, 50))
    np.testing.assert_array_equal(whole.links.argmax(-1), fresh.links)
    np.testing.assert_allclose(whole.edge_probs[:, :50], early.edge_probs, atol=1e-5)


def test_the_network_of_a_platoon_is_a_chain_with_its_delay(model, platoon):
    network = cj.find_network(model, platoon, KEY)
    strongest = network.pairs.nlargest(4, "influence").astype({"cause": int, "effect": int})
    assert (strongest.effect == strongest.cause + 1).all() and (strongest.q_value < 1e-3).all()
    assert (abs(strongest.lag - 7) <= 2).all() and network.leaders.name[0] == "0"
