"""The report's page, in Chromium."""

import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import causal_jax as cj
from causal_jax.plots import playback

STORED, CHROMIUM = Path(__file__).parents[1] / "formats/2", shutil.which("chromium")
SPANS = [[0, 10, 50], [1, 60, 110]]

pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM,
            chromium_sandbox=os.geteuid() != 0,  # With it, Chromium will not start as root.
            args=["--disable-gpu", "--disable-background-networking"],
        )


@pytest.fixture
def visit(browser):
    """Opens a page at a phone's width. It must run cleanly, fit, and ask for nothing else."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda x: re.match("(file|data|blob):", x.url) or faults.append(x))

    def open_page(path):
        page.goto(path.as_uri())
        page.wait_for_selector("#player[data-episode]")
        return page

    yield open_page
    assert not faults and page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()


@pytest.fixture(scope="module")
def run(hostile_names):
    model, data = cj.load_model(STORED), cj.load(STORED / "trajectories.npz")
    names = hostile_names[:2]
    data = data.replace(object_names=hostile_names, episode_names=names, action_names=names)
    evidence = {**model.report["evidence"], "relative_errors": {"model": 0.1, "no_edges": 0.9}}
    more = {
        "held_out": SPANS,
        "evidence": evidence,
        "chosen": {"causes": "gated", "space": "box", "periods": {}, "angles": {}},
        "set_aside": {"sentinels": 0, "jumps": 0, "swaps": 0, "velocities": []},
    }
    return model.replace(report=model.report | more, curves={"loss": [2, 1]}), data


def test_the_report_with_hostile_names(tmp_path, visit, run, chain, hostile_names):
    (model, data), path = run, tmp_path / "report.html"
    cj.plots.write_report(path, model, data, chain(hostile_names))
    with pytest.raises(cj.InputError, match="already exists"):
        cj.plots.write_report(path, model, data, chain(hostile_names))
    page = visit(path)
    expect(page.locator("h1")).to_have_text("They interact")
    expect(page.locator("#summary")).to_contain_text(f"Who leads: {hostile_names[0]}")
    expect(page.locator("#reading")).to_contain_text("6 objects, 2 episodes")
    assert page.evaluate("[...document.images].filter(x => x.naturalWidth).length") == 7
    row = page.locator("#pairs tbody tr").first.locator("td")
    expect(row).to_have_text([*hostile_names[:2], "0.500", "0.400 to 0.600", "0.0001", "2", "90"])

    # Where the figure has this pair, the page must too.
    figure, matrix = cj.plots.plot_matrix(chain(hostile_names)), page.locator("#matrix img")
    labels = [x.get_text() for x in figure.axes[0].get_yticklabels()]
    cell = labels.index(r"\$\oops{\$"), labels.index("__proto__")
    x, y = figure.transFigure.inverted().transform(figure.axes[0].transData.transform(cell))
    box = matrix.bounding_box()
    matrix.hover(position={"x": x * box["width"], "y": (1 - y) * box["height"]})
    said = r"__proto__ → $\oops{$: influence 0.020 (0.000 to 0.070), q-value 0.8"
    expect(page.locator("#cell")).to_have_text(said)

    # By keyboard alone, to the second episode and a step in it that has an edge.
    page.locator("#episode").press("ArrowDown")
    page.wait_for_selector("#player[data-episode='1']")
    edges = np.concatenate([pairs for pairs, _ in model.edges(data, extrapolate=True)])
    edges = edges[(edges[:, 0] == 1) & (edges[:, 1] > 60)]
    step = edges[0, 1]
    for key in ["Home"] + ["ArrowRight"] * (step - 60):
        page.locator("#step").press(key)
    expect(page.locator("#number")).to_have_text(f"step {step}")
    assert page.locator("#now").text_content().count("→") == (edges[:, 1] == step).sum()

    for name in ("network", "frame", "timeline"):
        with page.expect_download() as download:
            page.get_by_label(f"Save as SVG: {name}").first.click()
        picture = ElementTree.parse(download.value.path())
        assert download.value.suggested_filename == f"{name}.svg"
        assert picture.findall(".//{*}text") and not picture.findall(".//{*}script")


def test_the_scene_is_true_to_scale_and_heading(tmp_path, visit):
    # Both move to the north-east, and b is 30 east of a.
    states = np.arange(41.0)[None, :, None, None] + [[0, 0], [30, 0]]
    data = cj.Trajectories(states, object_names=["a", "b"])
    view = {"position": (0, 1), "episode": 0, "steps": range(5, 40)}
    edges = {"found": np.array([[0, 30, 1, 0]])}
    cj.plots.write_page(tmp_path / "a.html", "<i>mine", ["<b>"], {}, data, edges, **view)
    page = visit(tmp_path / "a.html")
    expect(page.locator("h1")).to_have_text("Verdict: <i>mine")
    expect(page.locator("#now")).to_have_text("Edges at this step: b → a.")
    expect(page.locator(".names text")).to_have_text(["a", "b"])

    def starts(selector):
        path = page.locator(selector).first.get_attribute("d")
        return np.array(re.findall(r"M(\S+) ([-\d.]+)", path), float)

    (a, b), tips = starts(".trails"), starts(".headings")
    bar = float(re.search(r"h([\d.]+)", page.locator(".scale path").get_attribute("d"))[1])
    length = float(page.locator(".scale text").text_content().split()[0])
    np.testing.assert_allclose((b - a) / bar * length, [30, 0], atol=0.2)
    assert np.angle((tips[0] - a) @ [1, -1j], deg=True) == pytest.approx(45, abs=2)
    page.locator("#play").press("Enter")
    expect(page.locator("#number")).not_to_have_text("step 30")


def test_a_thousand_objects(tmp_path, visit):
    rng, path = np.random.default_rng(0), tmp_path / "a.html"
    states = rng.uniform(0, 300, (1000, 2)) + rng.normal(size=(1, 31, 1000, 2)).cumsum(1)
    edges = np.array([[0, t, i, i + 1] for t in range(30) for i in range(999)])
    view = {"position": (0, 1), "episode": 0, "steps": range(30)}
    cj.plots.write_page(path, "interaction", [], {}, cj.Trajectories(states), {"a": edges}, **view)
    page = visit(path)
    assert page.locator(".objects").get_attribute("d").count("M") == 1000
    assert page.locator("*").count() < 1500 and path.stat().st_size < 300_000
    page.locator("#focus").select_option(label="500")
    assert sorted(page.locator(".names text").all_text_contents()) == ["499", "500", "501"]


def test_series_show_their_values_and_gaps(tmp_path, visit):
    values = np.stack([np.arange(21.0) ** 2, np.where(np.arange(21) == 7, np.nan, -3)], -1)
    data = cj.Trajectories(values[None], object_names=["rain", "river"])
    view = {"position": (), "episode": 0, "steps": range(20)}
    edges = {"found": np.array([[0, 12, 0, 1]])}
    cj.plots.write_page(tmp_path / "a.html", "interaction", [], {}, data, edges, **view)
    page = visit(tmp_path / "a.html")
    assert page.locator("#lanes text").all_text_contents()[:5] == [
        *("rain", "144", "river", "−3"),
        "rain → river",
    ]
    assert page.locator(".curve").last.get_attribute("d").count("M") == 2


def test_a_recording_that_is_too_long_is_cut_evenly(monkeypatch, run):
    model, data = run
    parts = [data.episode(i, data.num_steps).replace(episode_names=None) for i in range(2)]
    assert playback.pack_held_out(model, parts, False)[1] == ""
    monkeypatch.setattr(playback, "_MOST_ROWS", 50 * data.num_objects)
    stretches, note = playback.pack_held_out(model, parts, False)
    assert [x["title"] for x in stretches] == ["0: steps 10 to 34", "1: steps 60 to 84"]
    assert "50 of the 90 held-out steps" in note
