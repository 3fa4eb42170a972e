import json

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.analysis.scores import link_accuracy
from causal_jax.cli.main import main
from causal_jax.learn import linked
from experiments import benchmarks

pytestmark = pytest.mark.xdist_group("linked")
KEY, WORLD = jax.random.key(0), envs.Springs()


@pytest.fixture(scope="module")
def springs():
    return cj.simulate(WORLD, jax.random.key(1), episodes=16, steps=48)


@pytest.fixture(scope="module")
def model():
    return cj.discover(cj.simulate(WORLD, KEY, episodes=60, steps=48), KEY)


@pytest.fixture(scope="module")
def prediction(model, springs):
    return model.predict(springs)


def test_springs_are_one_mutual_kind_and_their_true_velocities_are_read(model):
    chosen = model.report["chosen"]
    assert model.report["verdict"] == "interaction" and model.report["link_accuracy"] > 0.98
    assert (chosen["kinds"], chosen["mutual"], chosen["switches"]) == (1, True, False)
    assert not model.report["set_aside"]["velocities"]


def test_walls_that_few_objects_reach_stand_where_the_worlds_do(model):
    walls = model.encoding.extent + model.schema.origin[:2]
    np.testing.assert_allclose(walls, WORLD.bounds, atol=0.01)


def test_links_are_right_and_edges_grow_surer(prediction, springs):
    assert prediction.links.shape == (16, 5, 5, 2)
    np.testing.assert_allclose(prediction.links.sum(-1), 1, atol=1e-5)
    assert (prediction.links.argmax(-1) == springs.links).mean() > 0.99
    misses = abs(prediction.edge_probs - springs.graphs).mean((0, 2, 3))
    assert misses[0] > 0.3 and misses[0] > misses[1] > misses[-1] and misses[-1] < 0.01


def test_edges_see_only_the_past_and_the_model_is_stored(model, prediction, springs, tmp_path):
    cj.save_model(model, tmp_path)
    states = springs.states.copy()
    states[:, 21:] = np.roll(states, 1, 0)[:, 21:]
    other = cj.load_model(tmp_path).predict(springs.replace(states=states), extrapolate=True)
    for name in ("edge_probs", "influence", "next_states"):
        np.testing.assert_array_equal(*(getattr(x, name)[:, :21] for x in (other, prediction)))


def test_cutting_a_spring_gives_the_simulators_answer(model, springs):
    assert benchmarks.cut_error(model, WORLD, springs, count=4) < 0.1


def test_rollouts_and_augmentation_keep_to_the_links_of_one_episode(model, springs):
    with pytest.raises(cj.InputError, match="episode="):
        control.rollout(control.Learned(model, springs), KEY, springs.states[3, 0], steps=20)
    world = control.Learned(model, springs, episode=3)
    ahead = control.rollout(world, KEY, springs.states[3, 0], steps=20)
    np.testing.assert_array_equal(ahead.graphs[-1], springs.links[3])
    np.testing.assert_allclose(ahead.states, springs.states[3, :21], atol=0.05)
    batch = control.transitions(world, springs)
    assert len(batch.state) == 48 * (springs.links == springs.links[3]).all((1, 2)).sum()
    with pytest.raises(cj.InputError, match="shuffle"):
        control.augment(world, KEY, batch, shuffle=True)


def test_the_commands_take_the_model(model, prediction, springs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cj.save_model(model, "model")
    cj.save(springs, "springs.npz")
    assert main(["predict", "--model=model", "--data=springs.npz", "--out=found.npz"]) == 0
    np.testing.assert_array_equal(np.load("found.npz")["links"], prediction.links)
    a, b = np.argwhere(springs.links[0])[0]
    line = f"whatif --model=model --data=springs.npz --step=10 --cut={a}:{b} --out=cut"
    assert main(line.split()) == 0
    assert json.loads((tmp_path / "cut/report.json").read_text())["affected"][str(b)] == 11


def test_a_message_that_is_mostly_variance_is_left_out_of_the_forecast(model, springs):
    params = jax.tree.map(np.array, model.causes.params)
    size = model.causes.shape.changes
    params["networks"]["params"]["last"]["bias"][size : 2 * size] += 20
    unsure = model.replace(causes=model.causes.replace(params=params))
    none = np.zeros_like(springs.graphs)
    alone = model.next_states(springs, none)
    assert abs(model.next_states(springs, springs.graphs) - alone).max() > 0.01
    np.testing.assert_allclose(unsure.next_states(springs, springs.graphs), alone, atol=1e-3)


def test_the_screen_sees_springs_through_a_sensors_noise(monkeypatch):
    def try_links(run, data):
        raise StopIteration

    monkeypatch.setattr(linked, "try_links", try_links)
    sensor = cj.envs.Sensor(positions_only=True, observation_noise=0.01)
    for key in jax.random.split(KEY, 4):
        with pytest.raises(StopIteration):
            cj.discover(sensor(cj.simulate(WORLD, key, episodes=60, steps=48), key), key)


def test_kinds_are_matched_one_to_one():
    true = np.array([[[0, 1, 2], [1, 0, 2], [2, 2, 0]]])
    assert link_accuracy([(np.where(true, 3 - true, 0), true)]) == 1
    assert link_accuracy([(np.array([[[0, 1, 2], [1, 0, 3], [2, 3, 0]]]), true)]) == 4 / 6
