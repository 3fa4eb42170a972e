"""A digest of what a value is and does, by which a checkpoint knows its run."""

import copyreg
import dataclasses
import dis
import functools
import hashlib
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path

import jax
import numpy as np

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


def fingerprint(value: object) -> str:
    """The same in every process for the same settings and code, wherever that code's file is.

    A function counts with its code, defaults and closure. The user's own code also counts with the
    globals that it names, and the user's classes with their methods. A library's classes and
    modules count by name.
    """
    seen: dict[int, tuple[object, str]] = {}  # Holding each value keeps its id from being reused.

    def digest(value: object) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in seen:
            seen[id(value)] = value, "cycle"
            if isinstance(value, Mapping):
                parts = ["mapping", *map(digest, sorted(value.items(), key=lambda x: digest(x[0])))]
            elif isinstance(value, Set):
                parts = ["set", *sorted(map(digest, value))]
            else:
                parts = [type(value).__name__, *map(digest, _contents(value))]
            seen[id(value)] = value, digest(repr(parts).encode())
        return seen[id(value)][1]

    return digest(digest(value).encode())


def _contents(value: object) -> Iterable[object]:
    match value:
        case list() | tuple():
            return type(value), *value
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return str(value.dtype), jax.random.key_data(value)
        case jax.Array() | np.ndarray() | np.generic():
            array = np.asarray(value)
            items = array.tolist() if array.dtype.hasobject else array.tobytes()
            return str(array.dtype), array.shape, items
        case types.ModuleType():
            return (value.__name__,)
        case type():
            return _class_contents(value)
        case types.FunctionType():
            return _function_contents(value)
        case types.CodeType():
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return value.co_code, value.co_consts, value.co_names, arguments
        case types.MethodType():
            return value.__func__, value.__self__
        case functools.partial():
            return value.func, value.args, value.keywords
        case property():
            return (value.fget,)
        case jax.custom_jvp() | jax.custom_vjp():
            return [part for part in vars(value).values() if callable(part)]
        case _ if dataclasses.is_dataclass(value):
            # Private and cached attributes change with use, as a Flax module's do.
            names = {field.name for field in dataclasses.fields(value)} | {
                name
                for name in getattr(value, "__dict__", ())
                if not name.startswith("_") and not hasattr(type(value), name)
            }
            return type(value), {name: getattr(value, name, None) for name in names}
        case _ if callable(value) and _is_library(type(value)) and hasattr(value, "__wrapped__"):
            return (value.__wrapped__,)  # Jitted or cached, which changes no result.
    try:
        reduce = copyreg.dispatch_table.get(type(value))  # As `copy` finds an object's state.
        state = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # A lock or an open file, each of which refuses in its own way.
        return (type(value),)
    return type(value), *(list(part) if isinstance(part, Iterator) else part for part in state)


def _class_contents(kind: type) -> Iterable[object]:
    if _is_library(kind):
        return kind.__module__, kind.__qualname__
    members = {
        name: member
        for name, member in vars(kind).items()
        if not name.startswith("__")
        # The function that makes the annotations holds the whole class body, with its line number.
        or (isinstance(member, types.FunctionType) and not name.startswith("__annotate"))
    }
    return kind.__qualname__, kind.__bases__, members


def _function_contents(function: types.FunctionType) -> Iterator[object]:
    code = function.__code__
    yield from (code.co_qualname, code, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet.
            yield None
    if not _is_library_file(function.__globals__.get("__file__")):
        used = list(_instructions(code))
        names = {op.argval for op in used if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        attributes = {op.argval for op in used if op.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        yield from _look_up(function.__globals__, names, attributes)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _look_up(
    scope: Mapping[str, object], names: set[str], attributes: set[str]
) -> Iterator[object]:
    """What code reaches by name: `rate`, and also `settings.rate` in a module of the user's own."""
    for name in sorted(names & scope.keys() - {"__file__"}):
        yield name, (value := scope[name])
        if isinstance(value, types.ModuleType) and not _is_library(value):
            yield from _look_up(vars(value), attributes, attributes - {name})


def _is_library(owner: type | types.ModuleType) -> bool:
    name = owner.__module__ if isinstance(owner, type) else owner.__name__
    file = getattr(sys.modules.get(name), "__file__", None)
    return name != "__main__" and (name in sys.builtin_module_names or _is_library_file(file))


def _is_library_file(file: str | None) -> bool:
    return file is not None and any(Path(file).is_relative_to(root) for root in _LIBRARIES)
