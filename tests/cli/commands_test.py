import csv
import json
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from PIL import Image

import causal_jax as cj
from causal_jax.cli.main import COMMANDS, main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: main(line.split())


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def write_table(data, path):
    rows = [
        [f"take {e}", 100 + 5 * t, f"disc {n}", *data.states[e, t, n].tolist()]
        for e, t, n in np.argwhere(data.presence)
    ]
    order = np.random.default_rng(0).permutation(len(rows))
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(
            [["episode", "frame", "object", *data.feature_names]] + [rows[i] for i in order]
        )


@pytest.mark.xdist_group("gas_model")
def test_simulate_discover_predict(run, capsys):
    assert run("simulate --num_objects=6 --episodes=8 --steps=30 --out=gas.npz") == 0
    names = ["=1+1", "@b", "c\x1b[2J", 'd,"\n', "e", "f"]
    cj.save(cj.load("gas.npz").replace(object_names=names), "gas.npz", overwrite=True)
    assert run("discover --data=gas.npz --updates=200 --candidates=4 --out=run") == 0
    said = capsys.readouterr().out
    header, *pairs = read_csv("run/network.csv")
    assert header[:6] == ["cause", "effect", "influence", "low", "high", "q_value"]
    links = sum(float(row[5]) < 0.05 for row in pairs)
    assert "F1" in said and f"The network has {links} link" in said and "\x1b" not in said
    as_text = {"'=1+1", "'@b", *names[2:]}
    assert {row[1] for row in read_csv("run/leaders.csv")[1:]} == as_text
    assert {name for row in pairs for name in row[:2]} == as_text
    assert read_csv("run/network_types.csv")[1][:2] == ["all", "all"]
    assert "bearing" in read_csv("run/rule.csv")[0]
    for name in ("network", "rule"):
        assert ElementTree.parse(f"run/{name}.svg").findall(".//{*}text")
    with open("run/report.json") as file:
        assert {"precision", "recall", "f1", "average_precision", "verdict"} <= json.load(
            file
        ).keys()
    with Image.open("run/episode.gif") as gif, Image.open("run/curves.png") as curves:
        assert gif.n_frames == 30 and gif.width > 1.5 * gif.height and curves.width > 500
    assert run("predict --model=run --data=gas.npz --out=p.npz") == 0
    with np.load("p.npz") as arrays:
        assert arrays["edge_probs"].shape == arrays["edge_posteriors"].shape == (8, 30, 6, 6)
        assert arrays["next_states"].shape == (8, 30, 6, 4)
    assert run("discover --data=gas.npz --out=run") == 1
    assert "already holds a result" in capsys.readouterr().err


def test_a_table_a_folder_and_the_npz_give_the_same_edges(run, gas_model, fresh_gas):
    cj.save_model(gas_model, "model")
    cj.save(fresh_gas, "gas.npz")
    write_table(fresh_gas, "gas.csv")
    for e in range(3):
        cj.save(
            fresh_gas.replace(states=fresh_gas.states[e : e + 1], graphs=None), f"parts/{e}.npz"
        )
    for data in ("gas.npz", "gas.csv", "parts"):
        assert run(f"predict --model=model --data={data} --out=edges-{data}.csv") == 0
    header, *rows = read_csv("edges-gas.npz.csv")
    assert header == ["episode", "step", "cause", "effect", "probability", "influence"]
    dense = (gas_model.predict(fresh_gas).edge_probs >= 0.5) & ~np.eye(15, dtype=bool)
    np.testing.assert_array_equal(np.array(rows)[:, :4].astype(int), np.argwhere(dense))
    assert read_csv("edges-parts.csv")[1:] == rows
    assert [row[:4] for row in read_csv("edges-gas.csv.csv")[1:]] == [
        [f"take {e}", str(100 + 5 * int(t)), f"disc {i}", f"disc {j}"] for e, t, i, j, *_ in rows
    ]


@pytest.mark.xdist_group("gas_model")
def test_a_table_and_the_npz_train_the_same_model(tmp_path, fresh_gas):
    write_table(fresh_gas, tmp_path / "gas.csv")
    config = cj.DiscoverConfig(updates=200, candidates=4)
    first, second = (
        cj.discover(data, jax.random.key(0), config).predict(data).edge_probs
        for data in (fresh_gas, cj.load(tmp_path / "gas.csv"))
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("discover --data=missing.npz --out=run", "no such file"),
        ("discover --data=other.npz --position=a,q --out=run", "no feature is called 'q'"),
        ("discover --updates=0 --out=run", "at least 1"),
        ("discover", "--out"),
        ("discover --colour=red --out=run", "colour"),
        ("simulate --num_objects=100 --box=150 --out=a.npz", "do not fit"),
        ("simulate --env=gas --out=a.npz", "unknown env"),
        ("simulate --wind=1 --out=a.npz", "no setting wind"),
        ("simulate --out=other.npz", "already exists"),
        ("predict --model=model --data=other.npz --out=a.npz", "trained on features"),
        ("predict --model=other.npz --data=other.npz --out=a.npz", "not a causal_jax model"),
        ("predict --model=model --data=other.npz --out=other.npz --overwrite", "not be the data"),
        ("fit", "unknown command"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, gas_model, tmp_path, capsys, line, cause):
    cj.save_model(gas_model, "model")
    cj.save(cj.Trajectories(np.ones((5, 9, 3, 2)), feature_names=["a", "b"]), "other.npz")
    assert run(line) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert cause in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "other.npz"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(run, capsys, command):
    assert run("--help") == 0 and command in capsys.readouterr().out
    assert run(f"{command} --help") == 0 and "--out" in capsys.readouterr().out
