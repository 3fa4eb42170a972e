"""Models on disk."""

import dataclasses
from pathlib import Path

from causal_jax import migration
from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.records import read_record, write_record
from causal_jax.learn.config import DiscoverConfig
from causal_jax.learn.parts import Parts
from causal_jax.learn.scaling import network_shape
from causal_jax.model.chains import Kinematics
from causal_jax.model.encoding import Encoding
from causal_jax.model.factored import Factored
from causal_jax.model.gated import Gated
from causal_jax.model.linked import Linked
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.model import Model
from causal_jax.model.rewards import RewardModel
from causal_jax.model.schema import Schema
from causal_jax.model.signals import Signals
from causal_jax.model.smooth import Scales, Smooth
from causal_jax.model.support import Support
from causal_jax.thesis.variants import choose_parts

FORMAT_VERSION = 3
FILE_NAME = "model.npz"


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A `Model` without its networks. They are code, which is never stored.

    `scales` is None for gated causes, and `own_parts` says whether the user's parts trained them.
    Lasting links and the causes of series are stored whole, and `params` is then empty.
    """

    config: DiscoverConfig
    schema: Schema
    encoding: Encoding
    support: Support
    params: dict
    candidates: int
    chains: bool
    contact: float | None
    scales: Scales | None
    reward_model: RewardModel | None
    has_edges: bool
    own_parts: bool
    report: dict
    curves: dict
    linked: Linked | None = None
    mechanisms: Mechanisms | None = None
    factored: Factored | None = None
    termination_model: RewardModel | None = None
    signals: Signals | None = None


def save_model(model: Model, folder: PathLike, *, overwrite: bool = False) -> None:
    """Writes `folder/model.npz`."""
    require(model.config, "this model has lost its settings, as it does in jax.tree.map or jit")
    assert model.config is not None
    causes, gated = model.causes, isinstance(model.causes, Gated)
    stored = StoredModel(
        config=model.config,
        schema=model.schema,
        encoding=model.encoding,
        support=model.support,
        params=dict(causes.params) if isinstance(causes, Gated | Smooth) else {},
        candidates=causes.candidates,
        chains=model.chains,
        contact=causes.contact if isinstance(causes, Gated) else None,
        scales=causes.scales if isinstance(causes, Smooth) else None,
        reward_model=model.reward_model,
        has_edges=model.has_edges,
        own_parts=gated and model.parts not in (None, choose_parts(model.config)),
        report=model.report,
        curves=model.curves,
        linked=causes if isinstance(causes, Linked) else None,
        mechanisms=causes if isinstance(causes, Mechanisms) else None,
        factored=causes if isinstance(causes, Factored) else None,
        termination_model=model.termination_model,
        signals=model.signals,
    )
    write_record(Path(folder) / FILE_NAME, stored, FORMAT_VERSION, overwrite)


def load_model(folder: PathLike, *, parts: Parts | None = None) -> Model:
    """Reads a model's folder, or the file in it. Your own `parts` must be given again."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / FILE_NAME
    stored = read_record(path, StoredModel, FORMAT_VERSION, "model", migration.upgrade)
    require(
        parts or not stored.own_parts, f"{path} was trained with other parts; pass them to load it"
    )
    schema, encoding, width = stored.schema, stored.encoding, stored.config.width
    shape = network_shape(schema, encoding)
    causes: Gated | Smooth | Linked | Mechanisms | Factored
    if whole := stored.linked or stored.mechanisms or stored.factored:
        causes = whole
    elif stored.scales is None:
        networks = (parts or choose_parts(stored.config)).networks(shape, width)
        units = Kinematics.of(encoding, schema.filter.dt) if stored.chains else None
        causes = Gated(stored.params, networks, stored.candidates, units, stored.contact)
    else:
        causes = Smooth(stored.params, stored.scales, shape, width, stored.candidates)
    return Model(
        schema,
        encoding,
        stored.support,
        causes,
        reward_model=stored.reward_model,
        has_edges=stored.has_edges,
        config=stored.config,
        parts=parts,
        report=stored.report,
        curves=stored.curves,
        termination_model=stored.termination_model,
        signals=stored.signals,
    )
