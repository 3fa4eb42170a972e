"""Who influences whom over a whole recording, as tables."""

import dataclasses

import networkx as nx
import pandas as pd


@dataclasses.dataclass(frozen=True)
class Network:
    """What `find_network` returns. Intervals are 95%.

    Attributes:
      pairs: a row for each ordered pair of named objects that met, with `cause`, `effect`,
        `influence`, its interval `low` and `high`, `q_value`, `lag` in steps, and the `steps` in
        which they met. The rows with a `q_value` below 0.05 are the links.
      types: the same for each ordered pair of types. Objects without types are of the type "all".
      leaders: a row for each object, from the first `rank` on, with its `name`, its `type`, the
        influence that it has `given` and `received`, its `lead` from -1 (only follows) to 1 (only
        leads), and the interval `low` and `high` of that.
      rule: the learned effect in the user's units, with no rows where there is no data. For
        objects with positions its columns are `cause` and `effect` (types), `kind` (of lasting
        link, or 0), `distance`, `bearing` and `heading` (the middle of each cell; degrees
        anticlockwise from the receiver's heading; NaN where there is no such angle), `steps`, and
        then one for each quantity that is moved. For series they are `cause`, `effect`, `value`
        (of the cause), `steps` and `change` (of the effect). Otherwise it is empty.
    """

    pairs: pd.DataFrame
    types: pd.DataFrame
    leaders: pd.DataFrame
    rule: pd.DataFrame

    def to_networkx(self, q_value: float = 0.05) -> nx.DiGraph:
        """Every object, and the pairs below `q_value`, with their columns as attributes."""
        links = self.pairs[self.pairs.q_value < q_value]
        graph = nx.from_pandas_edgelist(links, "cause", "effect", True, nx.DiGraph)
        graph.add_nodes_from(self.leaders.set_index("name").to_dict("index").items())
        return graph
