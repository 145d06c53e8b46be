"""JAX's strict modes raise on what they forbid, and must change no result."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from tests.hardening.calls import CALLS, DIFFERENTIABLE, X, Y
from tests.losses.catalogue import OwnAbsolute, OwnCosh


@contextlib.contextmanager
def strictly(x64):
    with (
        jax.enable_x64(x64),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.checking_leaks(),
        jax.debug_nans(True),
    ):
        yield


def assert_finite(result, dtype):
    for leaf in jax.tree.leaves(result):
        assert np.all(np.isfinite(leaf))
        assert leaf.dtype.kind != "f" or isinstance(leaf, np.ndarray) or leaf.dtype == dtype


PRECISIONS = {
    "float32": (False, np.float32),
    "float32 with x64": (True, np.float32),
    "float64": (True, np.float64),
}


@pytest.mark.quick(1)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, precision):
    x64, dtype = PRECISIONS[precision]

    def call(lengthscale):
        return CALLS[name](kx.RBF(lengthscale), X.astype(dtype), Y.astype(dtype))

    def total(lengthscale):
        return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(call(lengthscale)))

    with strictly(x64):
        scale = jnp.asarray(2, dtype)
        is_differentiated = name in DIFFERENTIABLE and precision != "float64"
        assert_finite(jax.value_and_grad(total)(scale) if is_differentiated else call(scale), dtype)


TEXTS, EDGES = ["abab", "abba", "bb"], [[(0, 1)], [(0, 1), (1, 2)], [(0, 2)]]
LABELS = [[0, 1], [0, 1, 1], [1, 0, 0]]
WIDE = scipy.sparse.random_array((24, 2000), density=0.002, dtype=np.float32, rng=0)
OTHER_DATA = {
    "Spectrum": lambda: kx.gram(kx.strings.Spectrum(2), kx.strings.encode(TEXTS)),
    "WeightedDegree": lambda: kx.gram(kx.strings.WeightedDegree(2), kx.strings.encode(TEXTS)),
    "Subsequence": lambda: kx.gram(kx.strings.Subsequence(2), kx.strings.encode(TEXTS)),
    "WeisfeilerLehman": lambda: kx.gram(kx.graphs.WeisfeilerLehman(), kx.graphs.from_edges(EDGES)),
    "ShortestPath": lambda: kx.gram(kx.graphs.ShortestPath(), kx.graphs.from_edges(EDGES)),
    "RandomWalk": lambda: kx.gram(kx.graphs.RandomWalk(), kx.graphs.from_edges(EDGES)),
    "labelled walk": lambda: kx.gram(kx.graphs.RandomWalk(), kx.graphs.from_edges(EDGES, LABELS)),
    "images": lambda: kx.gram(
        kx.images.SpatialPyramid(1), kx.images.histograms(X.reshape(-1, 2, 3), 2, cells=2)
    ),
    "sparse kernel": lambda: kx.svm(kx.RBF() + kx.Laplacian(), WIDE, Y)(WIDE),
    "sparse features": lambda: kx.svm(kx.Linear(), WIDE, Y, solver=kx.SDCA())(WIDE),
    "sparse Newton": lambda: kx.logistic(kx.Linear(), WIDE, Y, reg=1.0)(WIDE),
    "own smooth loss": lambda: kx.fit(kx.RBF(), X, Y, OwnCosh(), reg=1.0)(X),
    "own loss with a kink": lambda: kx.fit(kx.RBF(), X, Y, OwnAbsolute(), reg=1.0)(X),
    "hard margin": lambda: kx.svm(kx.RBF(), X, Y, C=np.inf)(X),
    "program in a fit": lambda: kx.svm(kx.RBF(), X, Y, solver=kx.qp.InteriorPoint())(X),
    "Ellipsoid": lambda: kx.qp.solve(np.eye(2), [1, 1], [[-1, 0]], [0], solver=kx.qp.Ellipsoid()).x,
    "mds": lambda: kx.embed.mds_from_distances(kx.distance(kx.Linear(), X)).coordinates,
    "similar_items": lambda: kx.neighbors.similar_items(X, k=2).scores,
}


@pytest.mark.quick(2)
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_data_losses_and_solvers(name, x64):
    with strictly(x64):
        assert np.all(np.isfinite(OTHER_DATA[name]()))
