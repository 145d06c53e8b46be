"""Results that between them hold every class of the format, and how each predicts.

`python -m tests.saving.examples` writes the files of a new format. Old ones never change.
"""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import kernax as kx
from kernax._saving.classes import FORMAT
from tests.reference import labels, table, targets

X, Z = np.float32(table(12, 4)), np.float32(table(5, 4, seed=1))
Y, SIGNS, KINDS = targets(X), labels(X), np.array(["a", "b", "c"] * 4)
TEXTS = ["banana", "bandana", "cab", "nab", "", "abba"]
EDGES = [[(0, 1)], [(0, 1), (1, 2)], [(0, 1), (1, 2), (0, 2)]]


def cauchy(width, x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2) / width)


def bump(x):
    return 2 + jnp.tanh(x[0])


class Cosine(kx.Kernel):
    frequency: jax.Array

    def __call__(self, x, z):
        return jnp.cos(self.frequency * jnp.sum(x - z))


def network(seed):
    return eqx.nn.MLP(4, 2, 3, 1, key=jax.random.key(seed), dtype=jnp.float32)


def code():
    return [cauchy, bump, Cosine, network(1)]


def on_tables():
    radial = kx.RBF([1, 2, 3, 4]) * kx.Matern(nu=2.5) + kx.Laplacian() + kx.RationalQuadratic()
    others = kx.Periodic(period=5) ** 2 + kx.Polynomial(2).normalize().exp() + 0.01 * kx.Sigmoid()
    return kx.svm(radial + others + 1, X, SIGNS)


def own_code():
    kernel = kx.RBF().warp(network(0)).conformal(bump) + kx.as_kernel(cauchy, 2.0) + Cosine(0.5)
    return kx.ridge(kernel, X, Y, reg=1.0)


def on_features():
    maps = kx.features
    sampled = maps.Nystrom(kx.RBF(), X[:4]) + maps.RandomFourier.sample(kx.RBF(), X, 4)
    exact = maps.Monomials(kx.Polynomial(2)) + maps.Taylor(kx.RBF(), 1) + maps.Powers(2)
    kernel = sampled + exact + maps.Mercer(kx.RBF(), X[:4])
    return kx.logistic(kernel, X, SIGNS, reg=1.0, solver=kx.Newton(history=True, max_steps=20))


def wide(rows):
    return scipy.sparse.csr_array(np.pad(rows, ((0, 0), (0, 1000))))


def on_strings():
    kernel = kx.strings.Spectrum(2) + kx.strings.WeightedDegree(2) + kx.strings.Subsequence(2)
    return kx.ridge(kernel, kx.strings.encode(TEXTS), Y[:6], reg=1.0)


def on_graphs():
    kernel = kx.graphs.WeisfeilerLehman(1) + kx.graphs.ShortestPath() + kx.graphs.RandomWalk()
    return kx.ridge(kernel, kx.graphs.from_edges(EDGES), Y[:3], reg=1.0)


def on_words():
    texts = kx.strings.encode(["to be", "or not", "not to be"], by="words")
    return kx.ridge(kx.strings.Spectrum(1), texts, Y[:3], reg=1.0)


def on_images():
    kernel = kx.images.SpatialPyramid(1) + kx.images.ChiSquared() + kx.images.Intersection()
    return kx.ridge(kernel, abs(X).reshape(-1, 2, 2), Y, reg=1.0)


def shifted():
    from kernax.sklearn import SVR

    return SVR(gamma=0.2).fit(np.float64(X) + 1e9, Y).model_


def records():
    return {
        "losses": [
            kx.SquaredHinge(),
            kx.SmoothHinge(),
            kx.Huber(2),
            kx.Quantile(),
            kx.EpsilonInsensitive(1),
        ],
        "tuned": kx.tuning.tune(
            lambda k, reg: (k.lengthscale - reg) ** 2, kx.RBF(2), reg=1, steps=2
        ),
        "search": kx.tuning.cross_validate(kx.Linear(), X, Y, reg=[1, 2], folds=2),
        "spectral": kx.cluster.spectral(kx.RBF(), X, 2),
        "dbscan": kx.cluster.dbscan(kx.Linear(), X, radius=2, min_samples=2),
        "votes": kx.neighbors.classify(kx.Linear(), X, KINDS.astype(bytes)),
        "labelling": kx.semisupervised.label_spreading(kx.RBF(), X, [0, 1], [True, False]),
    }


def from_records(saved):
    parts = saved["losses"][2](0, 5), saved["tuned"].kernel.lengthscale, saved["search"].best_reg
    labels = saved["votes"].labels == b"a", saved["labelling"].labels
    return np.hstack([*parts, saved["spectral"].labels, saved["dbscan"].labels, *labels])


def conformal():
    ridge, svm = kx.ridge(kx.RBF(), X[:6], Y[:6], reg=1), kx.svm(kx.RBF(), X, SIGNS)
    split = kx.conformal.intervals(ridge, X[6:], Y[6:]), kx.conformal.class_sets(svm, X, SIGNS)
    return [*split, kx.conformal.jackknife(kx.RBF(), X, Y, reg=1)]


def processes():
    mixture = kx.SpectralMixture([1, 2], [0.1, 0.3]) + kx.RBF()
    exact = kx.gp.posterior(mixture, X, np.stack([Y, -Y], 1), noise=0.1, mean="constant")
    streamed = kx.gp.posterior(kx.RBF(), X, Y, noise=0.1 + abs(Y), mode="streamed")
    sparse = kx.gp.posterior(kx.RBF(), X, Y, noise=0.1, inducing=X[:4], mean=bump)
    related = kx.Coregionalized(kx.RBF(), [[1], [2]])
    return [
        exact,
        streamed,
        sparse,
        kx.gp.classifier(kx.RBF(), X, KINDS),
        exact.evidence(),
        related,
    ]


def from_processes(saved):
    *posteriors, classifier, evidence, related = saved
    parts = [part for own in posteriors for part in (own.mean(Z), own.variance(Z))]
    parts += classifier(Z), evidence.value, kx.gram(related, [[0.5, 0], [1, 1]])
    return np.hstack(list(map(np.ravel, parts)))


def learned():
    found, networks = kx.metric.learn(kx.ExponentialPower(), X, Y, reg=1, rounds=1), kx.networks
    parts = [found.kernel, kx.Categorical().on([0]), networks.FullyConnected(2, "gelu")]
    return (
        found,
        kx.Mixture([*parts, networks.Empirical(network(0), outputs=2)]),
        networks.Convolutional(),
    )


def from_learned(saved):
    values = kx.gram(saved[1], Z), kx.gram(saved[2], Z.reshape(-1, 2, 2))
    return np.hstack([saved[0].importances, *map(np.ravel, values)])


EXAMPLES = {
    "tables": (on_tables, lambda model: model(Z)),
    "own_code": (own_code, lambda model: model(Z)),
    "features": (on_features, lambda model: model(Z)),
    "sparse": (lambda: kx.svm(kx.RBF(2), wide(X), SIGNS).compact(), lambda model: model(wide(Z))),
    "strings": (on_strings, lambda model: model(kx.strings.encode(["nana", "cabana"]))),
    "words": (on_words, lambda model: model(kx.strings.encode(["to see"], by="words"))),
    "graphs": (on_graphs, lambda model: model(kx.graphs.from_edges([[(0, 1), (2, 3)]]))),
    "images": (on_images, lambda model: model(abs(Z).reshape(-1, 2, 2))),
    "shifted": (shifted, lambda model: model(np.float64(Z) + 1e9)),
    "finished": (lambda: kx.ridge(kx.RBF(30.0), X, Y, reg=1e-9).compact(), lambda model: model(Z)),
    "classes": (
        lambda: kx.multiclass.one_vs_one(kx.RBF(), X, KINDS),
        lambda model: np.append(model(Z), model.predict(Z) == "b"),
    ),
    "path": (lambda: kx.tuning.path(kx.Linear(), X, Y, reg=[1, 2]), lambda model: model(Z)),
    "pca": (lambda: kx.embed.pca(kx.RBF(), X), lambda model: model.transform(Z)),
    "cca": (
        lambda: kx.embed.cca(kx.RBF(), kx.Linear(), X, X, reg=1),
        lambda model: model.transform_y(Z),
    ),
    "kmeans": (lambda: kx.cluster.kmeans(kx.RBF(), X, 2), lambda model: model.predict(Z)),
    "records": (records, from_records),
    "conformal": (conformal, lambda saved: np.hstack([np.ravel(one(Z, 0.8)) for one in saved])),
    "learned": (learned, from_learned),
    "processes": (processes, from_processes),
}


def predictions(folder, names):
    return {name: EXAMPLES[name][1](kx.load(folder / f"{name}.npz", code=code())) for name in names}


if __name__ == "__main__":
    folder, expected = Path(__file__).parent / f"format_{FORMAT}", {}
    folder.mkdir()
    for name, (make, predict) in EXAMPLES.items():
        kx.save(folder / f"{name}.npz", model := make())
        expected[name] = predict(model)
    np.savez(folder / "predictions.npz", **expected)
