"""The role of each column in a tracker table."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from causal_jax.data.errors import require
from causal_jax.data.layout import fold
from causal_jax.data.settings import setting

_ACTION = re.compile(r"action(_.+|\d*)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns:
    """Names of a table's columns, in any letter case."""

    episode_column: str | None = setting(None, "Column of episodes, if not 'episode'.")
    frame_column: str = setting("frame", "Column of frame numbers, or of evenly spaced times.")
    object_column: str = setting("object", "Column of object names.")
    type_column: str | None = setting(None, "Column of kinds, if not 'type'.")
    action_columns: tuple[str, ...] = setting((), "Columns of actions, if not 'action_*'.")
    reward_column: str | None = setting(None, "Column of rewards, if not 'reward'.")
    feature_columns: tuple[str, ...] = setting((), "Columns of features. All the rest if unset.")
    ignore_columns: tuple[str, ...] = setting((), "Columns to leave out.")


class Roles(NamedTuple):
    """Positions in the header."""

    episode: int | None
    frame: int
    object: int
    type: int | None
    reward: int | None
    actions: list[int]
    features: list[int]


def assign_roles(header: Sequence[str], columns: Columns) -> Roles:
    """Finds each role's column. Those with no name, such as a saved index, are left out."""
    names = [fold(name) for name in header]
    taken = []

    def find(name: str, flag: str) -> int:
        require(
            fold(name) in names,
            f"there is no column {name!r} among {[name for name in header if name]}; "
            f"name it with --{flag}",
        )
        require(names.count(fold(name)) == 1, f"there are two columns called {name!r}")
        require(fold(name) not in taken, f"column {name!r} is given two roles")
        taken.append(fold(name))
        return names.index(fold(name))

    def optional(name: str | None, role: str) -> int | None:
        if name is None and (role not in names or role in taken):
            return None
        return find(name or role, f"{role}_column")

    frame = find(columns.frame_column, "frame_column")
    subject = find(columns.object_column, "object_column")
    actions = [find(name, "action_columns") for name in columns.action_columns]
    features = [find(name, "feature_columns") for name in columns.feature_columns]
    for name in columns.ignore_columns:
        find(name, "ignore_columns")
    episode, kind = (
        optional(columns.episode_column, "episode"),
        optional(columns.type_column, "type"),
    )
    reward = optional(columns.reward_column, "reward")
    rest = [name for name in header if fold(name) not in (*taken, "")]
    actions = actions or [
        find(name, "action_columns") for name in rest if _ACTION.fullmatch(fold(name))
    ]
    features = features or [
        find(name, "feature_columns") for name in rest if fold(name) not in taken
    ]
    require(features, "there is no column left for features")
    return Roles(episode, frame, subject, kind, reward, actions, features)
