"""A dataclass as one `.npz` file: its arrays by path, and the rest as JSON."""

import dataclasses
import json
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from causal_jax.data.archives import read_arrays, write_arrays
from causal_jax.data.errors import InputError
from causal_jax.data.outputs import PathLike


def write_record(path: PathLike, record: Any, version: int, overwrite: bool) -> None:
    arrays: dict[str, Any] = {}

    def describe(value: Any, name: str) -> Any:
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return {key: describe(item, f"{name}.{key}".lower()) for key, item in value.items()}
        if hasattr(value, "shape") and not np.isscalar(value):
            arrays[name] = value
            return {"$array": name}
        return value

    description = json.dumps(describe(record, type(record).__name__), default=np.generic.item)
    write_arrays(path, {**arrays, "description": description.encode()}, version, overwrite)


def read_record[Record](
    path: PathLike,
    kind: type[Record],
    version: int,
    name: str,
    upgrade: Callable[[dict], dict] = dict,
) -> Record:
    """Reads what users know as a `name`. `upgrade` renews the fields of an earlier format."""
    arrays = read_arrays(path, version)
    try:
        fields = json.loads(
            arrays["description"].item(),
            object_hook=lambda item: arrays[item["$array"]] if [*item] == ["$array"] else item,
        )
        return _build(kind, upgrade(fields))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a causal_jax {name}") from error


def _build(kind: Any, value: Any) -> Any:
    """Turns JSON back into the dataclasses and tuples that the annotation `kind` names."""
    for option in (kind, *typing.get_args(kind)) if value is not None else ():
        if isinstance(option, type) and dataclasses.is_dataclass(option):
            hints = typing.get_type_hints(option)
            return option(**{name: _build(hints[name], item) for name, item in value.items()})
    return tuple(value) if isinstance(value, list) else value
