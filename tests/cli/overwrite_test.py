import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import causal_jax as cj
from causal_jax.cli.main import main
from causal_jax.data import outputs

STORED = Path(__file__).parents[1] / "formats"
PREDICT, WHATIF = "predict --model=model", "whatif --model=model --step=0 --remove=0"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, copy in (
        ("2/model.npz", "model/model.npz"),
        ("2/model.npz", "best.npz"),
        ("2/model.npz", "parts/part-000000.npz"),
        ("1/agent.npz", "agent/agent.npz"),
        ("2/trajectories.npz", "data.npz"),
        ("2/trajectories.npz", "replay/counterfactual.npz"),
        ("2/trajectories.npz", "named/model.npz"),
    ):
        Path(copy).parent.mkdir(exist_ok=True)
        shutil.copy(STORED / source, copy)
    for folder in ("model", "agent"):
        Path(folder, "report.json").write_text("{}")
    Path("alias").symlink_to("model")
    Path("linked").mkdir()
    Path("linked/a.npz").symlink_to("../data.npz")
    Path("replay.npz").symlink_to("replay/counterfactual.npz")
    Path("edges.csv").write_text("mine")
    Path("tables").mkdir()
    Path("tables/network.csv").write_text("mine")
    Path("linked/b.csv").symlink_to("../edges.csv")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{PREDICT} --data=data.npz --out=model/model.npz", "stored model"),
        (f"{PREDICT} --data=data.npz --out=alias/model.npz", "stored model"),
        (f"{PREDICT} --data=data.npz --out=new/../model/model.npz", "stored model"),
        (f"{PREDICT} --data=data.npz --out=best.npz", "stored model"),
        (f"{PREDICT} --data=data.npz --out=agent/agent.npz", "stored model or agent"),
        (f"{PREDICT} --data=data.npz --out=replay.npz", "holds trajectories"),
        (f"{PREDICT} --data=linked --out=edges.csv", "the input linked/b.csv"),
        (f"{WHATIF} --data=replay/counterfactual.npz --out=replay", "the input"),
        (f"{WHATIF} --data=replay.npz --out=replay", "the input"),
        (f"{WHATIF} --data=data.npz --out=agent", "report of a stored"),
        (f"{WHATIF} --data=data.npz --out=new/../model", "report of a stored"),
        ("simulate --episodes=1 --steps=2 --out=model/model.npz", "stored model"),
        ("simulate --episodes=1 --steps=2 --out=parts", "stored model"),
        ("discover --updates=50 --data=named/model.npz --out=named", "the input"),
        ("discover --updates=50 --data=tables/network.csv --out=tables", "the input"),
        ("discover --updates=50 --data=data.npz --out=agent", "report of a stored"),
        ("quiz --episodes=50 --out=model", "report of a stored"),
    ],
)
def test_no_command_replaces_an_input_or_a_trained_result(command, cause, capsys):
    before = contents()
    assert main([*command.split(), "--overwrite"]) == 1
    assert cause in capsys.readouterr().err
    assert contents() == before


def test_a_table_of_the_users_own_is_not_replaced_unasked(capsys):
    before = contents()
    assert main(["discover", "--data=data.npz", "--out=tables"]) == 1
    assert "already holds a result" in capsys.readouterr().err and contents() == before


def test_a_path_through_a_missing_folder_replaces_nothing_unasked():
    before = contents()
    with pytest.raises(cj.InputError, match="already exists"):
        cj.save(cj.Trajectories(np.zeros((1, 3, 2, 1))), "new/../data.npz")
    refused = pytest.raises(cj.InputError, match="already holds a result")
    with refused, outputs.new_folder("new/../model", ["report.json"]):
        pass
    assert contents() == before


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_replaced_file_keeps_its_permissions(mode):
    paths = Path("data.npz"), Path("model/report.json")
    group = 1 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    for path in paths:
        os.chown(path, -1, group)
        os.utime(path, (0, 0))
        path.chmod(mode)
    cj.save(cj.Trajectories(np.zeros((1, 3, 2, 1))), "data.npz", overwrite=True)
    with outputs.new_folder("model", ["report.json"], overwrite=True) as folder:
        (folder / "report.json").write_text("new")
    for status in map(Path.stat, paths):
        assert (status.st_mode & 0o777, status.st_gid) == (mode, group) and status.st_mtime > 0
