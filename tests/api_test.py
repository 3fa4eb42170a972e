"""Keeps docs/api.md true to the code."""

import enum
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import causal_jax as cj

PAGE = (Path(__file__).parent.parent / "docs/api.md").read_text(encoding="utf-8")
NEED_EXTRAS = [
    "cj.track",
    "causal_jax.control.gym.ModelEnv",
    "causal_jax.control.sb3.CausalReplayBuffer",
    "causal_jax.envs.gym.PusherEnv",
    "causal_jax.meta.gym.QuizEnv",
]


def read_entries():
    """Each heading's name, its signature, its text, and the introductions above it."""
    for section in re.split(r"^## ", PAGE, flags=re.MULTILINE):
        introduction, *entries = section.split("\n### ")
        for entry in entries:
            name, signature, text = re.match(r"`([\w.]+)(.*?)`\n(.*)", entry, re.DOTALL).groups()
            yield name, signature, text, PAGE.split("\n### ")[0] + introduction


def find(name):
    return pkgutil.resolve_name(re.sub(r"^cj\.", "causal_jax.", name))


def describe(function):
    """Its signature without types or `self`, and with `...` for a default that is no literal."""

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty:
            is_literal = default is None or type(default) in (bool, int, float, str, tuple)
            default = default if is_literal else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature([plain(x) for x in parameters if x.name != "self"])
    return str(signature).replace("=Ellipsis", "=...")


ENTRIES = {name: rest for name, *rest in read_entries()}


def test_every_public_name_has_an_entry():
    names = [f"cj.{name}" for name in cj.__all__]
    for package in [name for name in names if inspect.ismodule(find(name))]:
        names.remove(package)
        names += [f"{package}.{name}" for name in find(package).__all__]
    listed = [find(name) for name in ENTRIES]
    assert not [name for name in names + NEED_EXTRAS if find(name) not in listed]


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_has_the_true_signature_and_explains_its_arguments_and_result(name):
    (signature, text, introductions), thing = ENTRIES[name], find(name)
    if not callable(thing) or thing is cj.InputError or isinstance(thing, enum.EnumType):
        assert not signature
        return
    if signature == "(...)":  # The first column of its table holds the arguments.
        cells = re.findall(r"^\| (`(?!cj\.).*?) \|", text, re.MULTILINE)
        assert ", ".join(cells).replace("`", "") == describe(thing)[1:-1].replace("*, ", "")
    elif signature or inspect.isfunction(thing):
        assert signature == describe(thing)
    true = inspect.signature(thing)
    assert set(true.parameters) - {"self"} <= set(re.findall(r"`(\w+)[`=]", text + introductions))
    if inspect.isfunction(thing) and true.return_annotation is not None:
        assert re.search(r"\b([Rr]eturns|Yields)\b", text)


def test_the_methods_in_tables_have_their_true_signatures():
    methods = dict(re.findall(r"^\| `(cj\.[\w.]+)(\(.*?\))` \|", PAGE, re.MULTILINE))
    assert methods and methods == {name: describe(find(name)) for name in methods}
