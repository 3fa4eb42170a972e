import json
import resource
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import meta
from causal_jax.cli.main import main
from causal_jax.training import checkpoints
from causal_jax.training.log import Log
from experiments.survival import weights

pytestmark = pytest.mark.xdist_group("gas_model")
KEY = jax.random.key(0)
COMMAND = "discover --data=gas.npz --updates=200 --candidates=4 --checkpoint_seconds=0"


@pytest.fixture
def run(tmp_path, monkeypatch, fresh_gas):
    monkeypatch.chdir(tmp_path)
    cj.save(fresh_gas, "gas.npz")
    cj.save(fresh_gas.replace(states=2 * fresh_gas.states), "other.npz")
    return lambda flags: main(f"{COMMAND} {flags}".split())


@pytest.fixture
def ctrl_c_after_each_chunk(monkeypatch):
    record = Log.record

    def interrupted(*arguments):
        record(*arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Log, "record", interrupted)
        yield patch.undo


def test_an_interrupted_run_ends_as_an_unbroken_one(run, ctrl_c_after_each_chunk, capsys):
    assert run("--out=broken") == 130
    for other, cause in (
        ("--seed=1", "seed"),
        ("--width=8", "width"),
        ("--data=other.npz", "data"),
    ):
        assert run(f"--out=broken {other}") == 1
        assert f"unfinished run with other {cause};" in capsys.readouterr().err
    assert [run("--out=broken") for _ in range(6)] == [130] * 6  # Into the smooth causes.
    ctrl_c_after_each_chunk()
    assert run("--out=broken") == 0
    assert run("--out=both --seeds=2") == 0
    np.testing.assert_equal(weights(Path("broken")), weights(Path("both/seed-0")))
    first, second, third = (
        Path(f"{name}/metrics.jsonl").read_text()
        for name in ("broken", "both/seed-0", "both/seed-1")
    )
    assert first == second != third and json.loads(first.splitlines()[1])["update"] == 100
    assert json.loads(Path("broken/report.json").read_text())["versions"]["jax"] == jax.__version__
    assert not list(Path().glob("*/unfinished*"))


def test_a_leftover_checkpoint_neither_replaces_a_result_nor_hides_its_damage(
    run, ctrl_c_after_each_chunk, capsys
):
    assert run("--out=run") == 130
    Path("run/model.npz").write_text("a finished model")
    assert run("--out=run") == 1 and "already holds a result" in capsys.readouterr().err
    states = Path("run/unfinished-0/states.ckpt")
    states.write_bytes(states.read_bytes()[:1000])
    assert run("--out=run --overwrite") == 1 and "damaged" in capsys.readouterr().err
    assert Path("run/model.npz").read_text() == "a finished model"


def test_a_full_disk_gets_one_line_and_the_run_resumes(run, capsys):
    assert run("--out=unbroken") == 0
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (250_000, limits[1]))  # Room for one stage's state.
    try:
        status = run("--out=full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 1 and "cannot write a checkpoint" in capsys.readouterr().err.splitlines()[-1]
    assert run("--out=full") == 0
    np.testing.assert_equal(weights(Path("full")), weights(Path("unbroken")))


def test_a_quiz_agent_resumes_too(tmp_path, ctrl_c_after_each_chunk):
    config, folder = (
        meta.AgentConfig(episodes=800, batch_size=8, width=8),
        cj.Checkpoints(tmp_path, 0),
    )
    with pytest.raises(KeyboardInterrupt):
        meta.train(KEY, config, checkpoints=folder)
    ctrl_c_after_each_chunk()
    with pytest.raises(cj.InputError, match="other data"):
        meta.train(KEY, config, meta.RandomModels(real_weights=True), checkpoints=folder)
    resumed = meta.train(KEY, config, checkpoints=folder)
    np.testing.assert_equal(resumed.params, meta.train(KEY, config).params)


def test_a_stored_checkpoint_still_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/2/checkpoint", tmp_path / "run")
    config = meta.AgentConfig(episodes=800, batch_size=8, width=8)
    data = json.loads((folder / "run.json").read_text())["run"]["data"]
    (stage,) = checkpoints.open_store(folder, KEY, config, data).restore()
    assert len(stage.history) == 1
    assert (
        meta.train(KEY, config, checkpoints=folder).curves["reward"][0]
        == stage.history[0]["reward"]
    )
