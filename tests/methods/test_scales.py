"""No method's result depends on the unit of the rows or of the kernel, or on the origin."""

import jax
import numpy as np
import pytest

import kernax as kx
from kernax import cluster, embed, neighbors, semisupervised, stats
from tests.methods.tables import TARGET, X, y
from tests.reference import assert_close

KNOWN = np.arange(12), y[:12]
LONELY = np.vstack([X[:-1], np.full(10, 60.0)])

# From the kernel, the rows and the unit of the kernel's distance, to something that has no unit.
ON_ANY = {
    "search": lambda k, X, u: neighbors.search(k, X).distances / u,
    "votes": lambda k, X, u: neighbors.classify(k, X, y, by_distance=True).probabilities,
    "outliers": lambda k, X, u: neighbors.local_outlier_factor(k, X, k=5),
    "smoother": lambda k, X, u: neighbors.nadaraya_watson(k, X, TARGET, bandwidth=u / 2),
    "planes": lambda k, X, u: neighbors.local_linear(k, X, TARGET, bandwidth=u, k=5, reg=0.1),
    "kmeans": lambda k, X, u: cluster.kmeans(k, X, 3).predict(X),
    "dbscan": lambda k, X, u: cluster.dbscan(k, X, radius=0.6 * u).labels,
    "linkage": lambda k, X, u: cluster.linkage(k, X) / [1, 1, u, 1],
    "pca": lambda k, X, u: embed.pca(k, X, 4).transform(X) / u,
    "mds": lambda k, X, u: embed.mds_from_distances(kx.distance(k, X)).coordinates / u,
    "cca": lambda k, X, u: embed.cca(k, k, X[:, :4], X[:, 4:8], reg=u * u).x_scores,
    "neighbour graph": lambda k, X, u: embed.spectral(k, X, neighbors=5).eigenvalues,
    "mmd": lambda k, X, u: np.divide(stats.mmd_test(k, X[:110], X[110:]), [u * u / 100, 1]),
    "hsic": lambda k, X, u: stats.hsic_test(k, k, X, X[::-1], permutations=49).p_value,
}
ON_GRAPHS = {
    "embedding": lambda k, X, u: embed.spectral(k, X).coordinates * u * 100,
    "spectral": lambda k, X, u: cluster.spectral(k, X, 3).labels,
    "propagation": lambda k, X, u: semisupervised.label_propagation(k, X, *KNOWN).probabilities,
    "spreading": lambda k, X, u: semisupervised.label_spreading(k, X, *KNOWN).probabilities,
}


@pytest.mark.filterwarnings("ignore:No label reaches 1 rows")
@pytest.mark.cross(
    name=[*ON_ANY, *ON_GRAPHS],
    is_linear=[False, True],
    only=lambda name, is_linear: name in ON_ANY or not is_linear,
)
@pytest.mark.quick(6)
def test_units_and_origins(name, is_linear):
    def result(unit, factor, offset):
        kernel = factor * (kx.Linear() if is_linear else kx.RBF(3.0 * unit))
        rows = ((X if name in ON_ANY else LONELY) + offset) * unit
        return (ON_ANY | ON_GRAPHS)[name](kernel, rows, factor**0.5 * (unit if is_linear else 1))

    rng, expected = np.random.default_rng(0), jax.device_get(result(1.0, 1.0, 0))
    assert np.isfinite(expected).all()
    assert np.any(expected)
    ends = [(1e-8, 1e-8, 0), (1e8, 1e8, 0), (1e-8, 1e8, -1e8), (1e8, 1e-8, 1e8)]
    for case in [*ends, *(10 ** rng.uniform(-8, 8, (4, 3))).tolist()]:
        assert_close(result(*case), expected, rtol=1e-3, atol=1e-3, err_msg=str(case))
