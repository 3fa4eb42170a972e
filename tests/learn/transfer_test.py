import functools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.analysis import transfer
from causal_jax.analysis.transfer import identify
from causal_jax.analysis.verdict import examine
from causal_jax.cli.main import main
from causal_jax.learn import alignment, conversion, scaling
from causal_jax.learn.corpus import list_frames, open_corpus
from causal_jax.learn.gated import Learner
from causal_jax.learn.run import Run
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Nodes
from causal_jax.model.gated import Gated
from causal_jax.model.outlines import outlined
from causal_jax.training.log import Log
from experiments import pymunk_gas

KEY, STORED = jax.random.key(0), Path(__file__).parents[1] / "formats"
QUICK = cj.DiscoverConfig(updates=200, candidates=4)  # Other tests compile these shapes.


@pytest.fixture
def one_trial(monkeypatch):
    """Leaves out the second trial and the search for outlines, which take most of the time."""
    monkeypatch.setattr(transfer, "ENOUGH_OBJECTS", 0)
    monkeypatch.setattr("causal_jax.learn.alignment._fit_outlines", lambda *_: None)


def carry(source, data):
    """The evidence of a briefly trained fresh model, that of the chosen one, and the report."""
    rng = np.random.default_rng(0)
    run = Run(open_corpus([data], QUICK, rng, raw=False), QUICK, cj.Parts(), rng, Log())
    fresh = examine(run, Learner()(run))
    return fresh, *transfer.transfer(run, source, fresh)


def test_a_model_is_carried_to_other_units(gas_model, gas, one_trial):
    states = gas.states[:4] * [0.01, 0.01, 3, 3] + [500, 0, 0, 0]
    fresh, carried, report = carry(gas_model, cj.Trajectories(states, gas.feature_names))
    assert report["used"] and report["mechanisms"]["pairs"]["status"] == "kept"
    assert report["length_ratio"] == pytest.approx(0.01, rel=0.01)
    assert carried.interacts and carried.error < fresh.error


def test_a_source_gives_no_edges_to_objects_that_never_met(gas_model, gas, one_trial):
    # Each disc comes from an episode of its own.
    states = np.stack([gas.states[first + np.arange(15), :, range(15)] for first in (0, 15, 30)])
    fresh, found, report = carry(
        gas_model, cj.Trajectories(states.swapaxes(1, 2), gas.feature_names)
    )
    assert found is fresh and not report["used"] and "verdict" in report["explanation"]


def test_an_engine_whose_discs_overlap_gets_no_edges_as_they_part(gas_model):
    data, rng = pymunk_gas.record(cj.HardSpheres(), KEY, 1, 200), np.random.default_rng(0)
    corpus = open_corpus([data], QUICK, rng, raw=False)
    sample = corpus.read(corpus.schema, list_frames(corpus.train), alignment.SENDERS)
    model = gas_model.replace(
        schema=corpus.schema, encoding=scaling.fit_encoding(sample, corpus.schema)
    )
    table = Table.encode(sample, model.schema, model.encoding)
    model, outlines = alignment.align(gas_model, model, table, rng)
    growth, flat, _, clearance = outlines["bias"][:, 0] * model.encoding.length
    assert growth == flat == 0 and clearance > 10
    assert model.encoding.length == pytest.approx(gas_model.encoding.length, rel=0.01)
    assert model.causes.contact * model.encoding.length == pytest.approx(1.5 * 20, rel=0.1)


def test_converted_weights_compute_what_the_sources_did():
    source, data = cj.load_model(STORED / "2"), cj.load(STORED / "2/trajectories.npz")
    # A new feature, and two types that the source knows as its commonest.
    extra = np.random.default_rng(0).normal(size=(*data.states.shape[:3], 1))
    other = data.replace(
        states=np.concatenate([extra, data.states], -1),
        feature_names=("charge", *data.feature_names),
        types=np.array([0, 1, 2, 7, 8, 8]),
    )
    corpus = open_corpus([other], QUICK, np.random.default_rng(0), raw=True)
    frames = list_frames(corpus.train)[:40]
    sample = corpus.read(corpus.schema, frames, 4)
    encoding = scaling.fit_encoding(sample, corpus.schema).replace(
        length=source.encoding.length, stride=source.encoding.stride, steering=None
    )
    theirs = open_corpus([data], QUICK, np.random.default_rng(0), raw=True).read(
        source.schema, frames, 4
    )
    batch = Table.encode(sample, corpus.schema, encoding).batch(np.arange(240))
    old = Table.encode(theirs, source.schema, source.encoding.replace(steering=None)).batch(
        np.arange(240)
    )
    batch = batch.replace(
        own=batch.own._replace(action=old.own.action),
        senders=batch.senders._replace(action=old.senders.action),
    )
    networks = cj.Parts().networks(scaling.network_shape(corpus.schema, encoding), 48)
    causes = Gated(networks.init(np.random.default_rng(0), batch), networks, 4)
    params = conversion.convert_weights(
        source, cj.Model(corpus.schema, encoding, None, causes), batch
    )
    (logits, effects), (old_logits, old_effects) = (
        jax.jit(n.pairs)(p, b.own, b.senders)
        for n, p, b in (
            (networks, params, batch),
            (source.causes.networks, source.causes.params, old),
        )
    )
    np.testing.assert_allclose(logits, old_logits, atol=0.02)
    np.testing.assert_allclose(
        effects.mean[2:4] * encoding.scale[3],
        old_effects.mean[2:] * source.encoding.scale[2],
        atol=0.2,
        rtol=0.01,
    )


def test_an_outline_keeps_the_gap_and_its_direction():
    own = Nodes(*[np.zeros((2, 1, 2))] * len(Nodes._fields))._replace(
        attributes=np.zeros((0, 1, 2))
    )
    senders = own._replace(position=np.array([[[3.0, 5.0]], [[1.0, 6.0]]]))
    outlines = {"kernel": np.zeros((4, 0)), "bias": np.array([[0.25], [1.0], [-3.0], [5.0]])}
    show = functools.partial(jax.jit(outlined), {"graph": {"outlines": outlines}}, own)
    parting = show(senders._replace(flight=senders.position))[1]
    np.testing.assert_allclose(np.linalg.norm(parting.position[:, 0], axis=0), [12.5, 16.5], 0.01)
    own, senders = show(senders._replace(flight=-senders.position))
    assert (own.gap == 3).all()
    # One faces a flat side, 1 away. The other is (3, 4) from a corner. Both add 2 - 0.5.
    np.testing.assert_allclose(senders.position[:, 0].T, [[2.5, 0], [3.9, 5.2]], atol=0.01)


def test_a_checkpoint_knows_its_source(fresh_gas, tmp_path):
    first, second = (cj.load_model(STORED / name) for name in "12")
    cj.save_model(first, tmp_path / "copy")
    assert identify(cj.load_model(tmp_path / "copy")) == identify(first)
    run = {
        "format_version": 2,
        "run": {"start_from": identify(first)},
        "versions": {"causal_jax": ""},
    }
    (tmp_path / "run.json").write_text(json.dumps(run))
    for source in (second, None):
        with pytest.raises(cj.InputError, match="other start_from"):
            cj.discover(fresh_gas, KEY, QUICK, start_from=source, checkpoints=tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--start_from=model --out=model --overwrite", "would replace the input"),
        ("--start_from=model/model.npz --out=new/../model --overwrite", "would replace the input"),
        ("--start_from=missing --out=new", "missing"),
        ("--start_from=model --variant=weighted --data=data.npz --out=new", "default learner"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    shutil.copy(STORED / "1/model.npz", "model")
    shutil.copy(STORED / "1/trajectories.npz", "data.npz")
    assert main(["discover", *flags.split()]) == 1
    assert cause in capsys.readouterr().err
    assert Path("model/model.npz").read_bytes() == (STORED / "1/model.npz").read_bytes()
