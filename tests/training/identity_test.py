import os
import subprocess
import sys

import jax
import numpy as np

from causal_jax.training.identity import fingerprint

PROGRAM = """
import dataclasses, enum, functools, threading
import flax.linen as nn, jax, numpy as np, optax

RATE, LOCK = 0.1, threading.Lock()

class Mode(enum.Enum):
    A = 1
    B = 2

class Net(nn.Module):
    width: int = 4
    activation: object = nn.relu

    @nn.compact
    def __call__(self, x):
        return self.activation(nn.Dense(self.width)(x)) * self.gain

    @property
    def gain(self):
        return 2.0

@dataclasses.dataclass(frozen=True)
class Settings:
    part: object

    @functools.cached_property
    def cached(self):
        return 1

class Plain:
    def __init__(self, size):
        self.size = size

    def get(self):
        return self.size

def scale(factor):
    return lambda x: factor * x

def schedule(done):
    with LOCK:
        return RATE if done in {"a", "b", "c"} else schedule("a")

VALUES = [
    None, 1, 1.0, True, "1", (1,), [1], {"a": 1}, {"a": 2}, {"a", "b", "c"}, Mode.A, Mode.B,
    np.zeros(5000), np.eye(1, 5000, 2500)[0], np.zeros(5000, int), np.float32, jax.numpy.bfloat16,
    jax.random.key(0), jax.random.key(1), np.sin, np.cos, jax.numpy.add, jax.numpy.multiply,
    Net, Net(), Net(8), Net(activation=nn.gelu), Net(activation=nn.relu6), nn.Dense(3), nn.Dense(4),
    functools.partial(Net, 4), functools.partial(Net, width=8), Plain(1).get, Plain(2).get,
    scale(1), scale(2), jax.jit(scale(3)), jax.jit(scale(4)), schedule,
    lambda x: x + 1, lambda x: x + 2, lambda x: x - 1, lambda x=1: x, lambda x=2: x,
    optax.adam(0.1), optax.adam(0.2), optax.adam(0.1, b2=0.9), optax.adamw(0.1), optax.sgd(0.1),
    optax.sgd(optax.linear_schedule(1, 0, 10)), optax.sgd(optax.linear_schedule(1, 0, 20)),
    optax.inject_hyperparams(optax.sgd)(0.1), optax.inject_hyperparams(optax.sgd)(0.2),
    Settings(optax.flatten(optax.clip(1.0))), Settings(optax.flatten(optax.clip(2.0))),
]
"""


def define(program=PROGRAM):
    scope = {"__name__": "__main__"}
    exec(program, scope)
    return scope


def test_values_that_differ_are_told_apart():
    found = [fingerprint(value) for value in define()["VALUES"]]
    assert [i for i, digest in enumerate(found) if found.count(digest) > 1] == []


def test_an_edit_counts_and_an_unrelated_line_does_not():
    for name, old, new in (
        ("schedule", "0.1, threading", "0.2, threading"),
        ("Net", "* self.gain", "/ self.gain"),
        ("Net", "return 2.0", "return 3.0"),
    ):
        before = fingerprint(define()[name])
        assert fingerprint(define(PROGRAM.replace(old, new))[name]) != before
        assert fingerprint(define(f"gain = 5  # Not the attribute.\n{PROGRAM}")[name]) == before


def test_using_a_value_changes_nothing():
    scope = define()
    values = net, settings, function = scope["Net"](), scope["Settings"](1), jax.jit(jax.nn.relu)
    before = fingerprint(values)
    jax.eval_shape(net.init, jax.random.key(0), function(np.ones(settings.cached)))
    assert fingerprint(values) == before


def test_another_process_agrees():
    program = f"{PROGRAM}\nfrom causal_jax.training.identity import fingerprint\n"
    program += "print(*map(fingerprint, VALUES))"
    environment = {**os.environ, "PYTHONHASHSEED": "1", "JAX_PLATFORMS": "cpu"}
    found = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert found.split() == [fingerprint(value) for value in define()["VALUES"]]
