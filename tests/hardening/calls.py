"""Each public entry point as a function of rows and labels, with arrays for a result."""

import jax
import numpy as np

import kernax as kx
from tests.reference import table

# Small whole numbers, which every type holds, and no two rows alike.
X = (np.random.default_rng(0).permutation(2**6)[:24, None] >> np.arange(6) & 1).astype(np.float32)
Y = np.where(X[:, :3].sum(1) + table(24, 1)[:, 0] / 2 > 1.5, 1, -1).astype(np.float32)
CLASSES = np.arange(24) % 3


def on_model(fit, **options):
    return lambda k, X, y: fit(k, X, y, **options)(X)


def by_solver(solver, loss, linear=False):
    def call(k, X, y):
        k = k.lengthscale * kx.Linear() if linear else k
        return kx.fit(k, X, y, loss, reg=2.0, fit_intercept=True, solver=solver)(X)

    return call


def on_features(make):
    return lambda k, X, y: kx.ridge(make(k, X), X, y, reg=1.0)(X)


def on_classes(fit, **options):
    return lambda k, X, y: fit(k, X, CLASSES, **options).class_scores(X)


def by_program(solver):
    def call(k, X, y):
        return kx.qp.solve(**kx.qp.dual_svm(k, X, y), solver=solver).objective

    return call


def all_kernels(k, X, y):
    t = k.lengthscale
    radial = kx.Matern(t, nu=0.5) + kx.Matern(t) * kx.Matern(t, nu=2.5) + kx.RationalQuadratic(t)
    others = kx.Laplacian(t) * kx.Periodic(t, period=3.0) + kx.Sigmoid() + kx.Polynomial(2)
    mixed = (radial + others.normalize().exp()).conformal(lambda x: 1 + x[0]).warp(jax.numpy.sin)
    return kx.gram(mixed**2 + kx.images.Intersection() + kx.images.ChiSquared(t), X)


def duality(k, X, y):
    arguments = kx.gram_operator(k, X), y, kx.Hinge(), np.full(24, 0.25, np.float32)
    values = kx.primal_value, kx.dual_value, kx.duality_gap
    return [value(*arguments, reg=1.0) for value in values]


def diagnostics(k, X, y):
    return kx.gradient_diagnostics(kx.svm(k, X, y), np.arange(24)).free


def tuned(k, X, y):
    return kx.tuning.tune(kx.tuning.MarginalLikelihood(X, y), k, reg=1.0, steps=2).value


DIFFERENTIABLE = {
    "gram": all_kernels,
    "streamed": lambda k, X, y: kx.gram_operator(k, X, mode="streamed") @ Y,
    "fused": lambda k, X, y: kx.gram_operator(k, X, mode="fused") @ Y,
    "distance": lambda k, X, y: kx.distance(k, X),
    "ridge": on_model(kx.ridge, reg=1.0),
    "svm": on_model(kx.svm),
    "svr": on_model(kx.svr),
    "logistic": on_model(kx.logistic, reg=1.0),
    "solve": lambda k, X, y: kx.solve(kx.gram(k, X), y, kx.Huber(), reg=1.0).objective,
    "duality": duality,
    "ConjugateGradient": by_solver(kx.ConjugateGradient(rank=8), kx.Squared()),
    "ProjectedGradient": by_solver(kx.ProjectedGradient(), kx.Quantile()),
    "SDCA": by_solver(kx.SDCA(history=True), kx.Hinge()),
    "SAG": by_solver(kx.SAG(), kx.SquaredHinge(), linear=True),
    "SAGA": by_solver(kx.SAGA(batch_size=2), kx.SmoothHinge()),
    "SGD": by_solver(kx.SGD(), kx.Logistic(), linear=True),
    "CoordinateDescent": by_solver(kx.CoordinateDescent(), kx.Squared(), linear=True),
    "nu_svm": on_model(kx.nu_svm),
    "nu_svr": on_model(kx.nu_svr),
    "one_class_svm": lambda k, X, y: kx.one_class_svm(k, X)(X),
    "Nystrom": on_features(lambda k, X: kx.features.Nystrom.pivoted(k, X, 8)),
    "RandomFourier": on_features(lambda k, X: kx.features.RandomFourier.sample(k, X, 8)),
    "Taylor": on_features(lambda k, X: kx.features.Taylor(k, 2)),
    "Mercer": on_features(kx.features.Mercer),
    "one_vs_one": on_classes(kx.multiclass.one_vs_one),
    "one_vs_rest": on_classes(kx.multiclass.one_vs_rest),
    "multinomial": on_classes(kx.multiclass.multinomial, reg=1.0),
    "path": lambda k, X, y: kx.tuning.path(k, X, y, reg=[1.0, 2.0])(X),
    "KFold": lambda k, X, y: kx.tuning.KFold(X, y, folds=2)(k, 1.0),
    "HoldOut": lambda k, X, y: kx.tuning.HoldOut(X, y, X, y)(k, 1.0),
    "LeaveOneOut": lambda k, X, y: kx.tuning.LeaveOneOut(X, y)(k, 1.0),
    "gp": lambda k, X, y: kx.gp.posterior(k, X, y, noise=1.0, mean="constant").interval(X)[0],
    "gp, streamed": lambda k, X, y: kx.gp.posterior(k, X, y, noise=1.0, mode="streamed").variance(
        X
    ),
    "gp, inducing": lambda k, X, y: kx.gp.log_marginal_likelihood(k, X, y, noise=1.0, inducing=X),
    "gp, paths": lambda k, X, y: kx.gp.posterior(k, X, y, noise=1.0).sample(jax.random.key(0))(X),
    "gp.classifier": lambda k, X, y: kx.gp.classifier(k, X, y, classes=[-1, 1])(X),
    "InteriorPoint": by_program(kx.qp.InteriorPoint()),
    "search": lambda k, X, y: kx.neighbors.search(k, X, X).distances,
    "regress": lambda k, X, y: kx.neighbors.regress(k, X, y, by_distance=True, k=23),
    "outliers": lambda k, X, y: kx.neighbors.local_outlier_factor(k, X, k=23),
    "nadaraya_watson": lambda k, X, y: kx.neighbors.nadaraya_watson(k, X, y, bandwidth=1.0),
    "local_linear": lambda k, X, y: kx.neighbors.local_linear(k, X, y, bandwidth=1.0, reg=0.1),
    "pca": lambda k, X, y: kx.embed.pca(k, X).transform(X),
    "cca": lambda k, X, y: kx.embed.cca(k, k, X, X, reg=1.0).correlations,
    "spectral embedding": lambda k, X, y: kx.embed.spectral(k, X).eigenvalues,
    "kmeans": lambda k, X, y: kx.cluster.kmeans(k, X, 2, init=[0, 1]).inertia,
    "label_spreading": lambda k, X, y: (
        kx.semisupervised.label_spreading(k, X, [0, 1], [0, 1]).probabilities
    ),
    "mmd": lambda k, X, y: kx.stats.mmd_test(k, X, X, permutations=3).statistic,
    "hsic": lambda k, X, y: kx.stats.hsic_test(k, k, X, X, permutations=3).statistic,
}
CALLS = DIFFERENTIABLE | {
    "PrimalDual": by_program(kx.qp.PrimalDual()),
    "qp.ConjugateGradient": by_program(kx.qp.ConjugateGradient()),
    "compact": lambda k, X, y: kx.svm(k, X, y).compact().slacks(X, y),
    "gradient_diagnostics": diagnostics,
    "check_kernel": lambda k, X, y: kx.check_kernel(k, X).lowest_eigenvalue,
    "cross_validate": lambda k, X, y: kx.tuning.cross_validate(k, X, y, kx.Hinge(), C=[1]).scores,
    "tune": tuned,
    "gp.fit": lambda k, X, y: kx.gp.fit(k, X, y, priors={"lengthscale": lambda v: -v}).mean(X),
    "median_lengthscale": lambda k, X, y: kx.tuning.median_lengthscale(X, per_feature=True),
    "classify": lambda k, X, y: kx.neighbors.classify(k, X, CLASSES, k=23).probabilities,
    "dbscan": lambda k, X, y: kx.cluster.dbscan(k, X, radius=0.6, min_samples=2).labels,
    "linkage": lambda k, X, y: kx.cluster.linkage(k, X, "single")[:, 2],
    "spectral clustering": lambda k, X, y: kx.cluster.spectral(k, X, 2).labels,
    "label_propagation": lambda k, X, y: (
        kx.semisupervised.label_propagation(k, X, [0, 1], [0, 1], neighbors=23).probabilities
    ),
}
