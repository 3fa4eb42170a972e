import itertools

import numpy as np
import pandas as pd
import pytest

from causal_jax.analysis.network import Network


def _chain(names):
    """Each object acts on the next. It also meets the one before it, and no other."""
    ahead = [(a, b, 0.5, 0.4, 0.6, 1e-4, 2, 90) for a, b in itertools.pairwise(names)]
    back = [(b, a, 0.02, 0.0, 0.07, 0.8, pd.NA, 90) for a, b in itertools.pairwise(names)]
    columns = ["cause", "effect", "influence", "low", "high", "q_value", "lag", "steps"]
    pairs = pd.DataFrame(ahead + back, columns=columns).astype({"lag": "Int64"})
    lead = np.linspace(0.8, -0.8, len(names))
    leaders = pd.DataFrame({"rank": range(1, len(names) + 1), "name": names, "type": "all"})
    leaders = leaders.assign(lead=lead, low=lead - 0.1, high=lead + 0.1, given=0.5, received=0.5)
    # A receiver turns towards a sender that it sees. Behind it, there is next to no data.
    cells = itertools.product([0.5, 1.5, 2.5], np.arange(-165.0, 180, 30), [-90.0, 90.0])
    rule = pd.DataFrame(cells, columns=["distance", "bearing", "heading"])
    rule = rule.assign(cause=names[0], effect=names[1], kind=0)
    rule["steps"] = np.where(abs(rule.bearing) < 150, 50, 1)
    rule["change_left"] = np.sin(np.radians(rule.bearing))
    return Network(pairs, pairs[:1].assign(cause="all", effect="all"), leaders, rule)


@pytest.fixture(scope="session")
def chain():
    return _chain


@pytest.fixture(scope="session")
def hostile_names():
    return [
        "</script><script>window.hacked=1</script>",
        '"><img src=x onerror="window.hacked=1">',
        r"$\oops{$",
        "__proto__",
        "鱼\x1b[2J\x00]]>&",
        "/* PACKED */" + "long" * 500,
    ]
