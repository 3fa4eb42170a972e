"""What the user says about variables and actions: their names, and which form an object."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from causal_jax.data.columns import Columns
from causal_jax.data.errors import require
from causal_jax.data.names import fold
from causal_jax.data.trajectories import TRUTH, Trajectories

_FLAGS = ("groups", "action_names", "discrete_actions")


def require_no_table_settings(columns: Columns, what: str) -> None:
    """Arrays take only the settings that `arrange` applies."""
    kept = {name: getattr(columns, name) for name in (*_FLAGS, "column_names")}
    require(columns == Columns(**kept), f"column settings are for tables, and this is {what}")


def name_variables(data: Trajectories, names: Sequence[str]) -> Trajectories:
    """Names the series, or else the features."""
    if not names:
        return data
    size, noun = (
        data.states.shape[3 - data.is_series],
        "variables" if data.is_series else "features",
    )
    require(len(names) == size, f"--column_names has {len(names)} names for {size} {noun}")
    field = "object_names" if data.is_series else "feature_names"
    return data.replace(**{field: tuple(name.strip() for name in names)}).read_from(data.source)


def arrange(data: Trajectories, columns: Columns) -> Trajectories:
    """Applies `action_names`, `discrete_actions` and `groups`."""
    source = data.source
    if columns.action_names:
        data = data.replace(action_names=columns.action_names)
    if columns.discrete_actions is False:
        data = data.replace(discrete_actions=None)
    elif columns.discrete_actions and data.discrete_actions is None:
        data = data.replace(discrete_actions=True)
    if columns.groups:
        data, aside = _group(data, columns.groups)
        source = dataclasses.replace(source, set_aside=source.set_aside | aside)
    return data.read_from(source)


def _group(data: Trajectories, groups: Sequence[str]) -> tuple[Trajectories, dict[str, str]]:
    """Objects with features, and what was left out. An object lacking a variable is absent."""
    require(data.is_series, "--groups makes objects of series, and this data has objects already")
    variables = data.names(0)[0].tolist()
    members: dict[str, list[int]] = {}
    for group in groups:
        name, _, parts = map(str.strip, group.partition("="))
        require(name and parts, f"a group looks like cart=x+speed or cart=0:2, not {group!r}")
        require(name not in members, f"--groups has {name!r} twice")
        members[name] = [i for part in parts.split("+") for i in _find(variables, part.strip())]
    sizes = {name: len(part) for name, part in members.items()}
    require(len({*sizes.values()}) == 1, f"--groups must be of one size, not {sizes}")
    index = np.array([*members.values()])
    require(len(np.unique(index)) == index.size, "--groups uses a variable twice")

    # `ann_x` and `bob_x` are the feature x, if all objects agree.
    features = {tuple(_without(variables[i], name) for i in part) for name, part in members.items()}
    aside = {name: "in no group" for i, name in enumerate(variables) if i not in index}
    dropped = [name for name in (*TRUTH, "types") if getattr(data, name) is not None]
    grouped = data.replace(
        states=data.states[..., 0][..., index],
        present=data.presence[..., index].all(-1),
        object_names=tuple(members),
        feature_names=features.pop() if len(features) == 1 else None,
        is_series=False,
        **dict.fromkeys(dropped),
    )
    return grouped, aside | dict.fromkeys(dropped, "about variables, not groups")


def _find(variables: Sequence[str], part: str) -> Sequence[int]:
    """The variables that a name, an index or a range such as `0:4` means."""
    if fold(part) in (folded := [fold(name) for name in variables]):
        return [folded.index(fold(part))]
    span = re.fullmatch(r"(\d+)(?::(\d+))?", part)
    found = range(int(span[1]), int(span[2] or int(span[1]) + 1)) if span else range(0)
    require(
        found and found.stop <= len(variables),
        f"--groups: there is no variable {part!r} among the {len(variables)}: {variables[:40]}",
    )
    return found


def _without(variable: str, owner: str) -> str:
    owner = re.escape(owner)
    return re.sub(rf"(?i)^{owner}[_. ]+|[_. ]+{owner}$", "", variable)
