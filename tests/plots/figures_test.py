import dataclasses
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import FancyArrowPatch
from PIL import Image

import causal_jax as cj
from causal_jax.plots import rule, stage, summary


def texts(figure):
    return [x.text for x in ElementTree.fromstring(figure.to_svg()).findall(".//{*}text")]


def count_arrows(figure):
    return len(figure.findobj(FancyArrowPatch))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["plot_network", "plot_matrix", "plot_leaders"])
def test_names_stay_text(chain, hostile_names, name):
    shown = texts(getattr(cj.plots, name)(chain(hostile_names)))
    assert {r"$\oops{$", "__proto__"} <= {*shown} and any(x.startswith("鱼\\x1b") for x in shown)


def test_only_links_get_arrows_and_a_crowd_is_cut(chain):
    few, many = chain(["a", "b", "c"]), chain([f"fish {i}" for i in range(1000)])
    assert count_arrows(cj.plots.plot_network(few)) == 2
    assert count_arrows(cj.plots.plot_network(few, q_value=0.9)) == 4
    assert "30 of 1,000 objects, 29 of 999 links" in texts(cj.plots.plot_network(many))
    assert {"fish 0", "970 more in between", "fish 999"} <= {*texts(cj.plots.plot_leaders(many))}


def test_the_action_and_the_reward_are_nodes(chain):
    ends = [("speed", "place"), ("push", "speed"), ("place", "reward")]
    links = [{"cause": cause, "effect": effect, "sign": 1} for cause, effect in ends]
    series = {"links": links, "actions": ["push"], "errors": {"speed": 0.1, "place": 0.1}}
    figure = cj.plots.plot_network(chain(["speed", "place"]), series=series)
    assert {"push", "reward", "raises"} <= {*texts(figure)} and count_arrows(figure) == 3


def test_the_map_has_left_on_the_left_and_is_blank_without_data(chain):
    figure = cj.plots.plot_rule(chain(["a", "b"]))
    image = Image.open(io.BytesIO(figure.to_png())).convert("RGB")

    def colour(x, y):
        across, up = figure.axes[0].transData.transform((x, y))
        return image.getpixel((across, image.height - up))

    (red, _, blue), right, behind = colour(-1.7, 0.3), colour(1.7, 0.3), colour(0.5, -1.7)
    assert red > 2 * blue and right[2] > 2 * right[0] and behind == (212, 212, 212)


def test_cells_are_weighted_by_their_steps():
    cells = pd.DataFrame({"distance": [1, 1, 2], "steps": [30, 10, 9], "change": [1.0, 5.0, 7.0]})
    assert rule.average(cells, ["distance"], "change").to_numpy().tolist() == [[1, 40, 2]]


def test_other_rules_get_curves_or_a_sentence(chain):
    network = chain(["a", "b"])
    series = pd.DataFrame({"cause": "a", "effect": "b", "value": [0, 1], "steps": 20, "change": 1})
    for table, expected in (
        (network.rule.assign(bearing=np.nan, heading=np.nan), "distance"),
        (network.rule[network.rule.bearing % 180 == 15], "distance ahead (+) or behind (−)"),
        (series, "value of a"),
        (network.rule[:0], "There is no rule to draw."),
    ):
        assert expected in texts(cj.plots.plot_rule(dataclasses.replace(network, rule=table)))


@pytest.mark.filterwarnings("error")
def test_a_network_without_links_is_drawn_too(chain):
    network = chain(["a", "b"])
    for pairs in (network.pairs.assign(influence=0.0, q_value=1.0), network.pairs[:0]):
        empty = dataclasses.replace(network, pairs=pairs)
        assert "No link at q < 0.05" in texts(cj.plots.plot_network(empty))
        assert {"a", "b"} <= {*texts(cj.plots.plot_matrix(empty))}


def test_links_that_the_verdict_does_not_support_get_a_warning(chain):
    said = "The network has 2 links at q < 0.05, among the 4 ordered pairs that met."
    assert summary.describe_links(chain(["a", "b", "c"]), "interaction") == said
    assert "do not rely" in summary.describe_links(chain(["a", "b", "c"]), "poor_fit")


def test_nobody_leads_without_a_link(chain):
    network = chain(["a", "b", "c"])
    assert summary.describe_leaders(network) == "Who leads: a (lead 0.80, from 0.70 to 0.90)."
    unlinked = dataclasses.replace(network, pairs=network.pairs.assign(q_value=0.5))
    assert summary.describe_leaders(unlinked) == "None clearly leads."


def test_series_are_drawn_with_their_names_values_and_dates(tmp_path):
    days = pd.date_range("2025-05-01", periods=30)
    data = cj.load(
        pd.DataFrame({"date": days, "rain": np.arange(30) % 7, "river": np.sin(range(30))})
    )
    assert stage.name_steps(data, 0, range(9, 11)) == ["2025-05-10", "2025-05-11"]
    assert stage.place([data], (), 0, range(9, 11))[0].labels[0].tolist() == [
        "rain\n2",
        "river\n0.4121",
    ]
    cj.plots.animate(tmp_path / "a.gif", data, {"found": np.array([[0, 3, 0, 1]])}, position=())
