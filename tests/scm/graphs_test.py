import itertools

import jax
import networkx as nx
import numpy as np
import pytest

from causal_jax import InputError, scm

CHAIN, REVERSED = [("a", "b"), ("b", "c")], [("c", "b"), ("b", "a")]
FORK, COLLIDER = [("b", "a"), ("b", "c")], [("a", "b"), ("c", "b")]


def random_weights(seed, size=4):
    rng = np.random.default_rng(seed)
    return np.triu(rng.uniform(0.5, 1.5, (size, size)) * (rng.random((size, size)) < 0.6), 1)


def test_the_thesis_linear_gaussian_example_is_a_v_structure():
    model = scm.linear_gaussian([[0, 0, 1], [0, 0, 2], [0, 0, 0]], [1, 2**0.5, 0], names="ABC")
    assert model.covariance[2, 2] == pytest.approx(9)
    assert scm.v_structures(model) == {(frozenset("AB"), "C")}
    assert scm.d_separated(model, "A", "B") and not scm.d_separated(model, "A", "B", ["C"])
    assert scm.d_separated(model.do("C", 1), "A", "B", "C")


def test_a_chain_and_its_reverse_differ_only_under_an_intervention():
    assert scm.markov_equivalent(CHAIN, REVERSED) and not scm.markov_equivalent(CHAIN, COLLIDER)
    members = {frozenset(dag.edges) for dag in scm.equivalence_class(CHAIN)}
    assert members == set(map(frozenset, (CHAIN, REVERSED, FORK)))
    forward = scm.from_functions({"a": lambda noise: noise, "b": lambda a: 2 * a})
    backward = scm.from_functions({"a": lambda b: b / 2, "b": lambda noise: 2 * noise})
    key = jax.random.key(0)
    np.testing.assert_allclose(*(m.sample(key, 4000).std(0) for m in (forward, backward)), 0.1)
    assert forward.do("a", 1).sample(key)[1] == 2 != backward.do("a", 1).sample(key)[1]


@pytest.mark.parametrize("seed", range(5))
def test_d_separation_is_zero_partial_correlation(seed):
    weights = random_weights(seed)
    mix = np.linalg.inv(np.eye(4) - weights)
    for a, b, *given in (p[:n] for p in itertools.permutations(range(4)) for n in (2, 3, 4)):
        precision = np.linalg.inv((mix.T @ mix)[np.ix_(*[[a, b, *given]] * 2)])
        assert scm.d_separated(weights, a, b, given) == (abs(precision[0, 1]) < 1e-9)


def test_the_543_dags_on_four_nodes_fall_into_185_classes():
    pairs = list(itertools.combinations(range(4), 2))
    choices = itertools.product(*([[], [pair], [pair[::-1]]] for pair in pairs))
    graphs = (nx.DiGraph(list(itertools.chain(*choice))) for choice in choices)
    sizes = [len(scm.equivalence_class(g)) for g in graphs if nx.is_directed_acyclic_graph(g)]
    assert len(sizes) == 543 and sum(1 / size for size in sizes) == pytest.approx(185)


def test_bad_questions_are_refused():
    with pytest.raises(InputError, match="cycle"):
        scm.v_structures([("earth", "moon"), ("moon", "earth")])
    with pytest.raises(InputError, match="no node 'z'"):
        scm.d_separated(CHAIN, "a", "z")
