"""What a DAG says about independence (thesis 2.2.2 and 2.2.3), on networkx."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import networkx as nx
import numpy as np

from causal_jax.data.errors import require
from causal_jax.scm.model import SCM

_MOST_FREE_EDGES = 16


def as_networkx(graph: Any) -> nx.DiGraph:
    """The DAG of an `SCM`, of a matrix whose rows are causes, or of a list of edges."""
    if isinstance(graph, SCM):
        return nx.relabel_nodes(as_networkx(graph.graph), dict(enumerate(graph.names)))
    dag = nx.DiGraph(np.asarray(graph) != 0 if hasattr(graph, "shape") else graph)
    require(nx.is_directed_acyclic_graph(dag), "the graph has a cycle")
    return dag


def d_separated(graph: Any, a: Hashable, b: Hashable, given: Iterable[Hashable] = ()) -> bool:
    """Whether the nodes `given` block every path between `a` and `b`."""
    dag, seen = as_networkx(graph), {given} if isinstance(given, str) else set(given)
    for node in (a, b, *seen):
        require(node in dag, f"there is no node {node!r} among {list(dag)}")
    require(len({a, b} - seen) == 2, "the two nodes must differ, and not be given")
    return nx.is_d_separator(dag, a, b, seen)


def v_structures(graph: Any) -> set[tuple[frozenset, Hashable]]:
    """Each ({a, b}, c) with a -> c <- b and no edge between a and b."""
    return {(frozenset({a, b}), c) for a, c, b in nx.dag.v_structures(as_networkx(graph))}


def markov_equivalent(first: Any, second: Any) -> bool:
    """Whether no observations can tell the DAGs apart: the same skeleton and v-structures."""
    one, other = (
        (set(dag), set(map(frozenset, dag.edges)), v_structures(dag))
        for dag in map(as_networkx, (first, second))
    )
    return one == other


def equivalence_class(graph: Any) -> list[nx.DiGraph]:
    """Every DAG that is Markov equivalent to this one, by trying each direction of each edge."""
    dag = as_networkx(graph)
    fixed = {(parent, child) for parents, child in v_structures(dag) for parent in parents}
    free = [edge for edge in dag.edges if edge not in fixed]
    require(
        len(free) <= _MOST_FREE_EDGES,
        f"{len(free)} edges outside v-structures are over the limit of {_MOST_FREE_EDGES}",
    )
    members = []
    for edges in itertools.product(*([edge, edge[::-1]] for edge in free)):
        other = nx.create_empty_copy(dag)
        other.add_edges_from([*fixed, *edges])
        if nx.is_directed_acyclic_graph(other) and markov_equivalent(dag, other):
            members.append(other)
    return members
