"""A model as one `.npz` file: its arrays by path, and the rest as JSON."""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Any

import numpy as np

from causal_jax.data.archives import read_arrays, write_arrays
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike
from causal_jax.local.learner import Parts
from causal_jax.local.model import Model

FORMAT_VERSION = 1
FILE_NAME = "model.npz"


def save_model(model: Model, folder: PathLike, *, overwrite: bool = False) -> None:
    """Writes `folder/model.npz`."""
    arrays: dict[str, Any] = {}

    def describe(value: Any, path: str) -> Any:
        if isinstance(value, Parts):
            return value == Parts()
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, dict):
            return {name: describe(item, f"{path}.{name}") for name, item in value.items()}
        if hasattr(value, "shape") and not np.isscalar(value):
            arrays[path.lower()] = value
            return {"$array": path.lower()}
        return value

    description = json.dumps(describe(model, "model"), default=np.generic.item)
    arrays["description"] = description.encode()
    write_arrays(Path(folder) / FILE_NAME, arrays, FORMAT_VERSION, overwrite)


def load_model(folder: PathLike, *, parts: Parts | None = None) -> Model:
    """Reads a model's folder, or the file in it. One trained with other `parts` needs them again."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / FILE_NAME
    arrays = read_arrays(path, FORMAT_VERSION)
    try:
        fields = json.loads(
            arrays["description"].item(),
            object_hook=lambda item: arrays[item["$array"]] if [*item] == ["$array"] else item,
        )
        has_default_parts = fields.pop("parts")
        model = _build(Model, fields)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a causal_jax model") from error
    require(
        has_default_parts or parts, f"{path} was trained with other parts; pass them to load it"
    )
    return model.replace(parts=parts or Parts())


def _build(kind: Any, value: Any) -> Any:
    """Turns JSON back into the dataclasses and tuples that the annotation `kind` names."""
    for option in (kind, *typing.get_args(kind)) if value is not None else ():
        if isinstance(option, type) and dataclasses.is_dataclass(option):
            hints = typing.get_type_hints(option)
            return option(**{name: _build(hints[name], item) for name, item in value.items()})
    return tuple(value) if isinstance(value, list) else value
