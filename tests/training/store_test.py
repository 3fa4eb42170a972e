import dataclasses
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import meta
from causal_jax.cli import runs
from causal_jax.training.checkpoints import Stage, Store
from causal_jax.training.log import Log

STAGES = [
    Stage([np.arange(6.0).reshape(2, 3).T, np.array(7, np.int32)], [{"loss": 1.0}]),
    Stage([np.array([1.5, -2], jnp.bfloat16), np.zeros((0, 2), bool)], [{"loss": 0.5}]),
]


def store(folder, identity=None, overwrite=False):
    return Store(cj.Checkpoints(folder, 0, overwrite), identity or {"seed": 0})


def save(store, stages=STAGES):
    store.save_if_due(stages)
    store.wait()


def assert_same(found, expected):
    for first, second in zip(found, expected, strict=True):
        assert first.history == second.history
        for a, b in zip(first.leaves, second.leaves, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", ["exp[1]", "a**b", "two words?"])
def test_a_checkpoint_is_restored_from_any_path(tmp_path, name):
    first = store(tmp_path / name)
    save(first)
    second = store(tmp_path / name)
    assert_same(second.restore(), STAGES)
    assert (first.made_by, second.made_by) == (None, cj.__version__)


def test_the_users_own_states_folder_is_left_alone(tmp_path):
    (tmp_path / "states/1").mkdir(parents=True)
    (tmp_path / "states/1/mine").write_text("mine")
    save(store(tmp_path))
    save(store(tmp_path, {"seed": 1}, overwrite=True), STAGES[:1])
    assert (tmp_path / "states/1/mine").read_text() == "mine"
    assert_same(store(tmp_path, {"seed": 1}).restore(), STAGES[:1])


@pytest.mark.parametrize("name", ["run.json", "metrics.jsonl", "states.ckpt"])
@pytest.mark.parametrize("text", ["mine", "[]", '{"format_version": 1, "run": {}}'])
def test_the_users_own_file_is_never_taken_for_part_of_a_checkpoint(tmp_path, name, text):
    opened_before = store(tmp_path)
    (tmp_path / name).write_text(text)
    for attempt in (lambda: store(tmp_path, overwrite=True), lambda: save(opened_before)):
        with pytest.raises(cj.InputError, match=f"{name} is not part of a checkpoint"):
            attempt()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: text}


def test_a_finished_command_removes_only_its_checkpoint(tmp_path):
    def train(key, checkpoints):
        save(store(checkpoints.folder))
        (tmp_path / "unfinished-0/notes").write_text("mine")
        return runs.Trained({}, {"loss": [1.0]}, [], lambda folder: None)

    (tmp_path / ".partial-draft").mkdir()
    for _ in range(2):
        runs.run(runs.Job(out=str(tmp_path), overwrite=True), ["model.npz"], train)
        assert [file.name for file in (tmp_path / "unfinished-0").iterdir()] == ["notes"]
        (tmp_path / "unfinished-0/writing-1").touch()  # As if cut off while it wrote its results.
    assert (tmp_path / ".partial-draft").exists()


def test_a_changed_byte_is_damage(tmp_path):
    save(store(tmp_path))
    path = tmp_path / "states.ckpt"
    path.write_bytes(path.read_bytes().replace(np.float64(5).tobytes(), np.float64(6).tobytes()))
    with pytest.raises(cj.InputError, match=r"states\.ckpt is damaged"):
        store(tmp_path).restore()


def test_format_1_is_resumed_and_becomes_format_2(tmp_path):
    stored = Path(__file__).parents[1] / "formats/2/checkpoint"
    plain, odd = (shutil.copytree(stored, tmp_path / name) for name in ("plain", "exp[1]"))
    (odd / "states/1/states/manifest.ocdbt").unlink()  # Orbax wrote none under such a path.
    (odd / "states/notes").write_text("mine")
    identity = json.loads((stored / "run.json").read_text())["run"]
    stages = store(plain, identity).restore()
    assert stages[0].history == [json.loads((stored / "metrics.jsonl").read_text())]
    for folder in (plain, odd):
        old = store(folder, identity)
        assert_same(old.restore(), stages)
        save(old, [*stages, *STAGES])
        new = store(folder, identity)
        assert_same(new.restore(), [*stages, *STAGES])
        assert old.made_by == new.made_by == "0.2.0"
        assert json.loads((folder / "run.json").read_text())["format_version"] == 2
    assert not (plain / "states").exists()
    assert [file.name for file in (odd / "states").iterdir()] == ["notes"]


def test_an_agent_does_not_resume_on_other_models_of_the_same_name(tmp_path, monkeypatch):
    def scaled(factor):
        @dataclasses.dataclass(frozen=True)
        class Scaled(meta.RandomModels):
            def build(self, weights):
                return super().build(factor * weights)

        return Scaled()

    def save_and_stop(log):
        save(log.store)
        raise KeyboardInterrupt

    folder = cj.Checkpoints(tmp_path, 0)
    monkeypatch.setattr(Log, "__enter__", save_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            meta.train(jax.random.key(0), models=scaled(1), checkpoints=folder)
    with pytest.raises((cj.InputError, KeyboardInterrupt), match="other models"):
        meta.train(jax.random.key(0), models=scaled(2), checkpoints=folder)
