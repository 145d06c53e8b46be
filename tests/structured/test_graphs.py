import collections
from pathlib import Path

import grakel
import jax
import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from benchmarks.structured import for_grakel
from tests.reference import assert_close

MUTAG = Path(grakel.__file__).parent / "tests" / "data" / "MUTAG"


def labelled(graph, labels):
    nx.set_node_attributes(graph, dict(zip(graph, labels, strict=False)), "kind")
    return graph


GRAPHS = [
    labelled(nx.cycle_graph(4), "abab"),
    labelled(nx.Graph([("x", "y"), ("y", "y"), ("p", "q")]), "abba"),
    labelled(nx.empty_graph(2), "ac"),
    nx.Graph(),
    labelled(nx.barbell_graph(3, 3), ["a", "b", 1, "a", "b", "a", (2, "c"), 1.0, "a"]),
]


def weisfeiler_lehman(graph, labels):
    found = collections.Counter(labels.values())
    for _ in range(2):
        around = {
            u: frozenset(collections.Counter(labels[v] for v in graph[u]).items()) for u in graph
        }
        labels = {u: (labels[u], around[u]) for u in graph}
        found.update(labels.values())
    return found


def shortest_paths(graph, labels):
    lengths = nx.all_pairs_shortest_path_length(graph)
    return collections.Counter(
        (labels[u], labels[v], n) for u, to in lengths for v, n in to.items() if n
    )


def product_graph_sum(pair, decay):
    (g, g_labels), (h, h_labels) = pair
    same = np.array([g_labels[u] == h_labels[v] for u in g for v in h], float)
    product = np.kron(nx.to_numpy_array(g), nx.to_numpy_array(h)) * np.outer(same, same)
    return np.linalg.inv(np.eye(len(same)) - decay * product).sum()


def with_labels(label):
    return [(g, {u: g.nodes[u].get(label) for u in g}) for g in GRAPHS]


@pytest.mark.cross(name=["subtree", "paths"], label=["kind", None], elsewhere=[("name", "label")])
@pytest.mark.quick(1)
def test_counts_equal_an_enumeration(name, label):
    kernel, count = {
        "subtree": (kx.graphs.WeisfeilerLehman(2), weisfeiler_lehman),
        "paths": (kx.graphs.ShortestPath(), shortest_paths),
    }[name]
    counts = [count(*graph) for graph in with_labels(label)]
    expected = [[sum(n * b[key] for key, n in a.items()) for b in counts[:4]] for a in counts]
    X, Z = (kx.graphs.from_networkx(graphs, label) for graphs in (GRAPHS, GRAPHS[:4]))
    np.testing.assert_array_equal(kx.gram(kernel, X, Z), expected)


@pytest.mark.parametrize("label", ["kind", None])
@pytest.mark.quick(1)
def test_walks_equal_the_product_graph(label):
    X, graphs = kx.graphs.from_networkx(GRAPHS, label), with_labels(label)

    def exact(decay):
        return np.array([[product_graph_sum((g, h), decay) for h in graphs] for g in graphs])

    def total(decay):
        K = kx.gram(kx.graphs.RandomWalk(decay), X)
        return K.sum(), K

    slope, K = jax.jit(jax.grad(total, has_aux=True))(0.125)
    assert_close(K, exact(0.125), rtol=1e-5)
    assert slope == pytest.approx(
        (exact(0.125 + 1e-7) - exact(0.125 - 1e-7)).sum() / 2e-7, rel=1e-4
    )
    with pytest.raises(ValueError, match=r"Row 0 of X .* diverges at decay=0.26"):
        kx.gram(kx.graphs.RandomWalk(0.26), X)


@pytest.mark.parametrize("name", ["subtree", "paths", "walks", "unlabelled walks"])
@pytest.mark.quick(1)
def test_mutag_equals_grakel(name, request):
    options = {"lamda": 0.01, "method_type": "baseline"}
    kernel, peer = {
        "subtree": (kx.graphs.WeisfeilerLehman(4), grakel.WeisfeilerLehman(n_iter=4)),
        "paths": (kx.graphs.ShortestPath(), grakel.ShortestPath()),
        "walks": (kx.graphs.RandomWalk(0.01), grakel.RandomWalkLabeled(**options)),
        "unlabelled walks": (kx.graphs.RandomWalk(0.01), grakel.RandomWalk(**options)),
    }[name]
    X, y = kx.graphs.read_tu(MUTAG, labels="unlabelled" not in name)
    assert (len(X), np.sum(y == 1)) == (188, 125)
    # GraKeL inverts a product graph for each pair.
    rows = (
        slice(None, None, 8 if request.config.getoption("full") else 40)
        if "walks" in name
        else slice(None)
    )
    expected = peer.fit_transform(for_grakel(MUTAG)[rows])
    assert_close(kx.gram(kernel, X[rows]), expected, rtol=1e-5)


TWO_GRAPHS = {
    "A": "1, 2\n2, 1\n3, 4\n4, 3\n4, 5\n5, 4\n",
    "graph_indicator": "1\n1\n2\n2\n2\n",
    "node_labels": "7\n8\n7\n7\n9, 1\n",
    "graph_labels": "1\n-1\n",
}


def read_written(folder, files):
    for part, text in files.items():
        (folder / f"T_{part}.txt").write_bytes(text.encode())
    return kx.graphs.read_tu(folder)


@pytest.mark.parametrize(
    "saved",
    [str, lambda t: "\ufeff" + t, lambda t: t + "  \n", lambda t: t.replace("\n", "\r\n").strip()],
)
def test_tu_files_as_people_have_them(saved, tmp_path):
    (tmp_path / "._T_graph_indicator.txt").write_bytes(b"\x00\x05\x16\x07")
    X, y = read_written(tmp_path, {part: saved(text) for part, text in TWO_GRAPHS.items()})
    expected = kx.graphs.from_edges([[(0, 1)], [(0, 1), (1, 2)]], [[7, 8], [7, 7, (9, 1)]])
    jax.tree.map(np.testing.assert_array_equal, X, expected)
    assert y.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ("graph_labels", "1\n"),
        ("graph_labels", "1\n1\n1\n"),
        ("node_labels", "7\n"),
        ("node_labels", "a\n" * 5),
        ("A", "2, 3\n"),
        ("A", "1; 2\n"),
        ("graph_indicator", ""),
    ],
)
def test_a_tu_file_that_does_not_fit_is_named(part, text, tmp_path):
    with pytest.raises(ValueError, match=f"T_{part}.txt"):
        read_written(tmp_path, TWO_GRAPHS | {part: text})


def test_every_encoder_gives_one_batch():
    labels = [[g.nodes[u]["kind"] for u in g] for g in GRAPHS]
    matrices = [nx.to_numpy_array(g) for g in GRAPHS]
    expected = kx.graphs.from_networkx(GRAPHS, "kind")
    for X in (
        kx.graphs.from_adjacency(matrices, labels),
        kx.graphs.from_adjacency(map(scipy.sparse.coo_matrix, matrices), labels),
        kx.graphs.from_edges([np.argwhere(np.triu(A)).tolist() * 2 for A in matrices], labels),
    ):
        jax.tree.map(np.testing.assert_array_equal, X, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kx.graphs.from_adjacency([[[0, 1], [0, 0]]]), "symmetric"),
        (lambda: kx.graphs.from_adjacency([[[0, 2], [2, 0]]]), "weights"),
        (lambda: kx.graphs.from_edges([[(0, 2)]], ["ab"]), "cover every node"),
        (lambda: kx.graphs.from_edges([[(0, 1)]], [["a", np.nan]]), "labels must hold"),
        (lambda: kx.graphs.from_edges([[(0, 1, 0.5)]]), "pairs of node numbers"),
        (lambda: kx.graphs.from_networkx([nx.DiGraph()]), "undirected"),
        (lambda: kx.graphs.from_networkx(GRAPHS, "colour"), "without the attribute"),
        (lambda: kx.graphs.read_tu(MUTAG.parent), "graph_indicator"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
