"""Each method gives one result on strings, on a plain function, and on the same features."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests.reference import assert_close

rng = np.random.default_rng(0)
TEXTS = [
    "".join(rng.choice(list("abc"), rng.integers(25, 60), p=p))
    for p in [(0.6, 0.3, 0.1), (0.2, 0.3, 0.5)] * 8
]
PAIRS = ["".join(pair) for pair in itertools.product("abc", repeat=2)]
COUNTS = np.array(
    [[sum(t[k : k + 2] == pair for k in range(len(t))) for pair in PAIRS] for t in TEXTS]
)
UNIT = COUNTS / np.linalg.norm(COUNTS, axis=1, keepdims=True)
y, target = np.tile([1, -1], 8), rng.standard_normal(16)

METHODS = {
    "distance": lambda k, X: kx.distance(k, X),
    "classify": lambda k, X: kx.neighbors.classify(k, X, y, k=9).probabilities,
    "regress": lambda k, X: kx.neighbors.regress(k, X, target, X[:3], k=3),
    "nadaraya_watson": lambda k, X: kx.neighbors.nadaraya_watson(k, X, target, bandwidth=0.3),
    "local_linear": lambda k, X: kx.neighbors.local_linear(k, X, target, bandwidth=0.5, reg=0.1),
    "outlier_ratio": lambda k, X: kx.neighbors.outlier_ratio(k, X, k=9),
    "outlier_factor": lambda k, X: kx.neighbors.local_outlier_factor(k, X, k=9),
    "kmeans": lambda k, X: kx.cluster.kmeans(k, X, 2).predict(X),
    "dbscan": lambda k, X: kx.cluster.dbscan(k, X, radius=0.35, min_samples=3).labels,
    "linkage": lambda k, X: kx.cluster.linkage(k, X, "ward"),
    "spectral": lambda k, X: kx.cluster.spectral(k, X, 2).labels,
    "pca": lambda k, X: kx.embed.pca(k, X).transform(X[:3]),
    "mds": lambda k, X: kx.embed.mds(k, X).coordinates,
    "cca": lambda k, X: kx.embed.cca(k, kx.RBF(), X, target[:, None], 1, reg=0.5).x_scores,
    "propagation": lambda k, X: (
        kx.semisupervised.label_propagation(k, X, [0, 1], y[:2]).probabilities
    ),
    "spreading": lambda k, X: (
        kx.semisupervised.label_spreading(k, X, [0, 1], y[:2], neighbors=9).probabilities
    ),
    "one_class": lambda k, X: kx.one_class_svm(k, X, solver=kx.WorkingSet(tol=1e-5))(X),
    "nu_svm": lambda k, X: kx.nu_svm(k, X, y, solver=kx.WorkingSet(tol=1e-5))(X),
    "nu_svr": lambda k, X: kx.nu_svr(k, X, target, solver=kx.WorkingSet(tol=1e-5))(X),
    "mmd": lambda k, X: kx.stats.mmd(k, X[::2], X[1::2]),
    "hsic": lambda k, X: kx.stats.hsic(k, kx.Linear(), X, y[:, None]),
}
# One for each shared part. The others run with --full.
QUICK = {"strings": ["pca", "outlier_ratio"], "function": ["kmeans", "mmd"], "vmap": ["dbscan"]}


def cosine(x, z):
    return jnp.sum(x * z) / jnp.sqrt(jnp.sum(x * x) * jnp.sum(z * z))


@pytest.mark.parametrize(("name", "route"), list(itertools.product(METHODS, QUICK)))
@pytest.mark.quick(12)
def test_one_result(name, route, request):
    if name not in QUICK[route] and not request.config.getoption("full"):
        pytest.skip("needs --full")
    method = METHODS[name]
    if route == "strings":
        found = method(kx.strings.Spectrum(2).normalize(), kx.strings.encode(TEXTS))
    elif route == "function":
        found = method(cosine, COUNTS)
    elif name == "linkage":
        with pytest.raises(TypeError, match="on the host"):
            jax.jit(method)(kx.Linear(), UNIT)
        return
    else:
        found = jax.jit(jax.vmap(method, (None, 0)))(kx.Linear(), np.stack([UNIT * np.nan, UNIT]))[
            1
        ]
    assert np.isfinite(found).all()
    assert_close(found, method(kx.Linear(), UNIT), atol=5e-4)
