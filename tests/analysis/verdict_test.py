import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.analysis.company import Estimate, HeldOut, Scores
from causal_jax.analysis.verdict import SIGMAS, Evidence, _decide, pool
from causal_jax.learn.table import Table
from experiments import tracks

KEY = jax.random.key(0)


def test_the_error_of_a_gain_is_calibrated_for_scores_that_persist_and_have_heavy_tails():
    episodes, steps, count = 4, 128, 5
    frames = np.insert(np.argwhere(np.ones((episodes, steps))), 0, 0, axis=1)
    usable, identities = (
        np.ones((len(frames) * count, 1), bool),
        np.tile(np.arange(count), (len(frames), 1)),
    )
    table, rng = (
        Table(None, None, None, usable, None, frames, identities, None),
        np.random.default_rng(0),
    )

    def score():
        lasting = rng.normal(size=(episodes, 1, count)) + rng.normal(
            size=(episodes, steps // 16, 1)
        ).repeat(16, 1)
        return (lasting - 300 * (rng.random(lasting.shape) < 0.001)).ravel()

    def sigmas(lead):
        held_out = HeldOut(None, None, table)
        vars(held_out)["real"] = Scores(score() + lead, None)
        return held_out.gain([score() for _ in range(6)]).sigmas

    assert np.mean([sigmas(0) > SIGMAS for _ in range(1000)]) < 0.01
    assert np.mean([sigmas(2) > SIGMAS for _ in range(20)]) > 0.9


@pytest.mark.parametrize(("gain", "verdict"), [(1e-4, "too_little_data"), (1e-2, "interaction")])
def test_a_sure_gain_must_also_be_more_than_missed_swaps_could_give(gain, verdict):
    gains = {"other_times": Estimate(gain, gain / 10)}
    evidence = Evidence(None, None, None, None, gains, Estimate(0, 1), False, from_swaps=1e-3)
    assert _decide(evidence, [], 10**6, 0.02).name == verdict


def test_two_equal_tests_add_up_to_root_two():
    assert Estimate(2.0, 1.0).pooled(Estimate(0.2, 0.1), 0.5).sigmas == pytest.approx(8**0.5)


@pytest.mark.parametrize(
    ("verdicts", "pooled"),
    [
        (["interaction"] * 3, "interaction"),
        (["no_interaction", "interaction", "no_interaction"], "no_interaction"),
        (["interaction", "no_interaction"], "too_little_data"),
    ],
)
def test_seeds_give_one_verdict_and_say_if_they_disagree(verdicts, pooled):
    found = pool([{"verdict": verdict} for verdict in verdicts])
    assert found["verdict"] == pooled
    assert found["seeds_agree"] == (len(set(verdicts)) == 1) != ("disagree" in found["explanation"])


@pytest.mark.xdist_group("smooth")
@pytest.mark.parametrize(
    ("make", "verdict"),
    [
        pytest.param(tracks.flow, "no_interaction", marks=pytest.mark.slow),
        (tracks.drift, "common_cause"),
    ],
)
def test_neighbours_that_only_give_away_the_place_or_the_camera_get_no_edges(make, verdict):
    config = cj.DiscoverConfig(updates=1000, candidates=4)
    report = cj.discover(make(np.random.default_rng(0)), KEY, config).report
    assert report["verdict"] == verdict and report["edge_share"] == 0


@pytest.mark.xdist_group("drifters")
def test_a_model_that_loses_to_a_plain_network_says_so():
    x = np.random.default_rng(0).uniform(-1, 1, (30, 101, 3, 1))
    x[:, 1:, 2], x[:, 1:, 1] = x[:, :-1, 0] ** 2, -x[:, :-1, 0]
    config = cj.DiscoverConfig(
        updates=1000, learning_rate=1e-6
    )  # The baselines keep their own rate.
    model = cj.discover(cj.Trajectories(x, ("level",), types=np.arange(3)), KEY, config)
    assert (
        model.report["verdict"] == "poor_fit" and "ungated network" in model.report["explanation"]
    )
    with pytest.raises(cj.InputError, match="poor_fit"):
        cj.control.Learned(model, cj.Trajectories(x, ("level",), types=np.arange(3)))
