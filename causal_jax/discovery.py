"""The main job: from trajectories to a model and its report."""

import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from causal_jax.analysis import evaluation, verdict
from causal_jax.analysis.actions import find_moved_types
from causal_jax.analysis.lasting import discover_links
from causal_jax.analysis.selection import select
from causal_jax.analysis.series import discover_series
from causal_jax.analysis.transfer import afresh, identify, transfer
from causal_jax.analysis.verdict import Finding
from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories
from causal_jax.learn.config import DiscoverConfig
from causal_jax.learn.corpus import digest, open_corpus
from causal_jax.learn.parts import Parts
from causal_jax.learn.run import Run
from causal_jax.learn.signals import add_termination
from causal_jax.model.factored import Factored
from causal_jax.model.gated import Gated
from causal_jax.model.linked import Linked
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.model import Model
from causal_jax.model.observations import LAGS
from causal_jax.model.smooth import HORIZONS
from causal_jax.thesis.variants import choose_parts
from causal_jax.training.checkpoints import Checkpoints, open_store
from causal_jax.training.devices import host_rng
from causal_jax.training.identity import fingerprint
from causal_jax.training.log import Log

_REPORTED_OBJECTS = 300_000


def discover(
    data: Trajectories | Sequence[Trajectories],
    key: jax.Array,
    config: DiscoverConfig | None = None,
    *,
    start_from: Model | None = None,
    parts: Parts | None = None,
    progress: bool = False,
    checkpoints: PathLike | Checkpoints | None = None,
    observe: Callable[[Model], None] | None = None,
) -> Model:
    """Learns who acts on whom at every step, and a world model that obeys that graph.

    Args:
      data: trajectories, or a sequence of them such as a folder of files. Any true graphs in them
        are used only to score the finished model.
      key: the only source of randomness.
      config: settings. The defaults are meant for any data.
      start_from: a trained model of another world. What it shares with this one is kept, unless a
        fresh model does better on held-out data. The report says which under `transfer`.
      parts: networks, objective, sampler and schedule in place of the default ones.
      progress: whether to show a progress bar.
      checkpoints: a folder in which the run saves itself. The same call resumes from it.
      observe: called with the model so far, after every 50 updates of the gated causes.

    Returns:
      The model. Its `report` holds the figures on held-out data, and the verdict.
    """
    start, config = time.perf_counter(), config or DiscoverConfig()
    require(
        parts is None or config.variant == "default",
        f"give either parts or the variant {config.variant!r}, not both",
    )
    if start_from is not None:
        require(isinstance(start_from, Model), "start_from must be a model; see load_model")
        require(start_from.config, "start_from has lost its settings, as it does in jit")
        require(
            parts is None and config.variant == "default",
            "start_from needs the default learner, without parts or a variant",
        )
    used, rng = choose_parts(config, parts), host_rng(key)
    files = [data] if isinstance(data, Trajectories) else data
    store = None
    if checkpoints is not None:
        identity = {"parts": fingerprint(parts) if parts else "None"}
        identity["start_from"] = identify(start_from)
        store = open_store(
            checkpoints, key, config, digest(files, used.learner.sees_truth), **identity
        )
    # The weights in a checkpoint of 0.2.0 expect every feature as it stands.
    raw = used.learner.raw or (store is not None and store.made_by == "0.2.0")
    chooses = parts is None and config.variant == "default" and not raw
    corpus = open_corpus(files, config, rng, raw=raw, series=chooses and not config.position)
    with Log(0 if progress else None, store) as log:
        run = Run(corpus, config, used, rng, log, observe, keeps_weights=raw)
        if corpus.schema.variables:
            found = discover_series(run)
        else:
            found = (discover_links(run) if chooses else None) or _discover_edges(run, start_from)
            found = found._replace(model=add_termination(run, found.model))
        if start_from is not None and "transfer" not in found.details:
            unused = afresh("only gated causes are carried, and this data has another kind")
            found = found._replace(details={**found.details, "transfer": unused})
        model = _report(run, found)
    seconds = round(time.perf_counter() - start, 1)
    return model.replace(parts=parts, report={**model.report, "seconds": seconds})


def _discover_edges(run: Run, source: Model | None) -> Finding:
    """With causes that the state shows."""
    fit, evidence = select(run, run.parts.learner(run))
    details: dict[str, object] = {}
    if source is not None:
        evidence, details["transfer"] = transfer(run, source, evidence)
        fit = evidence.fit if evidence else fit
    (found, figures), model = verdict.judge(run, evidence), fit.model
    if evidence is not None and run.parts.learner.selects:
        moved = find_moved_types(run.corpus, evidence)
        if moved is not None:
            model = model.replace(encoding=model.encoding.replace(moved=moved))
            answers = (None if np.isnan(x) else bool(x) for x in moved)
            details["action_moves"] = dict(zip(model.schema.type_names, answers, strict=True))
    if not found.has_edges and run.parts.learner.selects:
        model = model.replace(causes=fit.alone, has_edges=False)
    if evidence is not None:
        errors = evidence.error if model.has_edges else evidence.error_alone
        change = evidence.held_out.table.change[evidence.held_out.rows]
        share = errors / (float(np.square(change, dtype=float).mean()) or 1.0)
        model = model.replace(support=model.support.replace(error=share))
    return Finding(model, found, figures, details)


def _report(run: Run, finding: Finding) -> Model:
    (model, found, figures, details), corpus = finding, run.corpus
    tests = corpus.tests(_REPORTED_OBJECTS)
    report = {
        "verdict": found.name,
        "explanation": found.explanation,
        "evidence": figures,
        **evaluation.summarise(model, zip(corpus.files, tests, strict=True)),
        **details,
        "chosen": _choices(model),
        "set_aside": {
            **corpus.set_aside,
            "velocities": [
                model.schema.names[i] for i in model.schema.derived + model.schema.ignored
            ],
        },
        "candidates": model.causes.candidates,
        "chains": model.chains,
        "train_transitions": sum(int(train.sum()) for train in corpus.train),
        "held_out_transitions": sum(int(test.sum()) for test in tests),
        "held_out": _spans(corpus.held_out),
    }
    return model.replace(report=report)


def _choices(model: Model) -> dict[str, object]:
    """What the data chose, in the user's names and units."""
    schema, space, causes = model.schema, model.schema.space, model.causes
    names = [schema.names[i] for i in schema.modelled]
    axes = schema.layout.position
    chosen: dict[str, object] = {
        "causes": type(causes).__name__.lower(),
        "space": space.kind,
        "position": [names[i] for i in axes],
        "periods": {names[i]: float(space.period[i]) for i in axes if space.period[i]},
        "angles": {
            names[i]: "degrees" if space.period[i] == 360 else "radians" for i in space.angles
        },
    }
    if isinstance(causes, Mechanisms | Factored):
        return chosen | {"switches": causes.switches}
    if isinstance(causes, Linked):
        return chosen | {
            "kinds": len(causes.kinds.shares) - 1,
            "shares": causes.kinds.shares.tolist(),
            "strengths": (causes.kinds.strengths / abs(causes.kinds.strengths).max()).tolist(),
            "mutual": bool(causes.kinds.mutual),
            "switches": causes.switches,
            "slack": bool(causes.slack),
        }
    if isinstance(causes, Gated):
        return chosen | {
            "walls": [names[i] for i, walled in zip(axes, space.walled, strict=True) if walled],
            "chains": model.chains,
            "steering": model.encoding.steering is not None,
            "pointer": model.encoding.pointer is not None,
            "turns": model.encoding.in_turn,
            "contact": causes.contact and causes.contact * model.encoding.length,
        }
    return chosen | {
        "lags": [lag for lag in LAGS if lag <= schema.lookback],
        "horizons": np.array(HORIZONS)[causes.scales.reported > 0].tolist(),
        "partners": causes.scales.share,
        "averaged": not causes.scales.rest,
        "map": bool(causes.scales.own[1, -1]),
        "threshold": float(causes.scales.threshold),
    }


def _spans(masks: list[np.ndarray]) -> list[list[int]]:
    """[episode, first step, step after the last] of each held-out stretch, across all files."""
    rows = (row for mask in masks for row in mask)
    return [
        [episode, *span]
        for episode, row in enumerate(rows)
        for span in np.flatnonzero(np.diff(row, prepend=False, append=False))
        .reshape(-1, 2)
        .tolist()
    ]
