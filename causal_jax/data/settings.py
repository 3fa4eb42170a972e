"""Dataclass fields that carry their own help and range, so flags can be made from them."""

import dataclasses
import math
from typing import Any

from causal_jax.data.errors import require


def setting(
    default: Any,
    doc: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
) -> Any:
    """A field that `check_settings` checks and that the commands offer as a flag."""
    metadata = {"doc": doc, "least": least, "above": above, "most": most}
    return dataclasses.field(default=default, metadata=metadata)


def check_settings(config: Any) -> None:
    """Raises an `InputError` for the first setting of a dataclass that is out of range."""
    for field in dataclasses.fields(config):
        name, value = field.name, getattr(config, field.name)
        if not field.metadata or not isinstance(value, int | float):
            continue
        least, above, most = (field.metadata[key] for key in ("least", "above", "most"))
        require(math.isfinite(value), f"{name} must be finite, not {value}")
        require(least is None or value >= least, f"{name} must be at least {least}, not {value}")
        require(above is None or value > above, f"{name} must be above {above}, not {value}")
        require(most is None or value <= most, f"{name} must be at most {most}, not {value}")
