"""Flags, made from the fields of a config."""

import dataclasses
import functools
import itertools
import typing
from collections.abc import Callable
from typing import Any

from absl import flags

from causal_jax.data.settings import check_settings, setting

_DEFINERS: dict[Any, Callable[..., Any]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    # A repeated flag adds to the list. `DEFINE_list` would silently keep only the last.
    tuple: functools.partial(flags.DEFINE_multi, flags.ListParser(), flags.ArgumentSerializer()),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """The flags that every command has. Each command says what `out` is."""

    out: str = dataclasses.field(kw_only=True)
    overwrite: bool = setting(False, "Replace an earlier result.")

    def __post_init__(self) -> None:
        check_settings(self)


def seed() -> Any:
    return setting(0, "Seed of all randomness.", least=0, most=2**32 - 1)


def required(doc: str) -> Any:
    return setting(dataclasses.MISSING, doc)


def define(values: flags.FlagValues, config: type, *, defaults: bool = True) -> None:
    """Adds a flag for each setting of the dataclass `config` that has none yet."""
    hints = typing.get_type_hints(config)
    for field in dataclasses.fields(config):
        if field.metadata and field.name not in values:
            hint = hints[field.name]
            kind = next(
                k for k in (typing.get_origin(hint), hint, *typing.get_args(hint)) if k in _DEFINERS
            )
            is_required = field.default is dataclasses.MISSING
            default = (
                field.default if defaults and not is_required and field.default != () else None
            )
            _DEFINERS[kind](
                field.name,
                default,
                field.metadata["doc"],
                flag_values=values,
                module_name="causal-jax",
                required=is_required,
            )


def read[Config](values: flags.FlagValues, config: type[Config]) -> Config:
    """The `config` with the flags that were given."""
    given = {
        field.name: values[field.name].value
        for field in dataclasses.fields(config)  # type: ignore[arg-type]
        if field.name in values and values[field.name].present
    }
    lists = {name: tuple(itertools.chain(*v)) for name, v in given.items() if isinstance(v, list)}
    return config(**{**given, **lists})
