import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import causal_jax as cj
from causal_jax.cli.main import main

NAMES = ["</script><b>&", "a.b:c", *(f"Disc {i}" for i in range(2, 15))]


@pytest.fixture
def whatif(tmp_path, monkeypatch, gas_model, fresh_gas):
    monkeypatch.chdir(tmp_path)
    cj.save_model(gas_model, "model")
    cj.save(fresh_gas, "plain.npz")
    numbers = np.tile(100 + 5 * np.arange(61), (3, 1))
    cj.save(
        fresh_gas.replace(object_names=NAMES, episode_names=["x", "y", "z"], frame_numbers=numbers),
        "named.npz",
    )
    return lambda *flags: main(["whatif", "--model=model", "--out=out", *flags])


def test_the_report_says_who_differs_and_from_when(whatif, gas_model, fresh_gas):
    assert whatif("--data=plain.npz", "--episode=1", "--step=10", "--set=3.vx=50") == 0
    affected = json.loads(Path("out/report.json").read_text())["affected"]
    differs = (cj.load("out/counterfactual.npz").states[0] != fresh_gas.states[1]).any(-1)
    assert affected == {str(i): differs[:, i].argmax() for i in np.flatnonzero(differs.any(0))}
    assert affected["3"] == 10 and len(affected) > 1
    with Image.open("out/whatif.gif") as gif:
        assert gif.n_frames == 60 and gif.width > 1.5 * gif.height

    flags = "--data=named.npz", "--episode=y", "--step=150", "--overwrite"
    assert whatif(*flags, "--set=disc 3.VX=50") == 0
    named = json.loads(Path("out/report.json").read_text())["affected"]
    assert named == {NAMES[int(i)]: 100 + 5 * step for i, step in affected.items()}
    assert (
        whatif(
            *flags,
            "--set=a.b:c.vy=0",
            "--set=Disc 4.vx=1,Disc 5.vx=1",
            "--cut=a.b:c:Disc 2",
            f"--remove={NAMES[0]}",
        )
        == 0
    )
    named = json.loads(Path("out/report.json").read_text())["affected"]
    assert named[NAMES[0]] == named[NAMES[1]] == named["Disc 4"] == named["Disc 5"] == 150


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--set=3vx", "looks like"),
        ("--set=3.vx=fast", "not a number"),
        ("--set=15.vx=1", "no object '15'"),
        ("--episode=3 --remove=1", "no episode"),
        ("--step=60 --remove=1", "the nearest is step 59"),
        ("--out=model --overwrite --remove=1", "model's folder"),
        ("--action=1", "no actions"),
    ],
)
def test_bad_questions_get_one_line(whatif, gas_model, capsys, flag, cause):
    assert whatif("--data=plain.npz", "--step=10", *flag.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert cause in error and not Path("out").exists()
