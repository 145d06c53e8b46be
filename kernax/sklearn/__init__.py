"""scikit-learn's estimators, with kernax underneath. Each has the fitted result as `model_`."""

from kernax._runtime.extras import require as _require

_require("sklearn", "scikit-learn", "kernax.sklearn")

from kernax.sklearn._approximation import Nystroem, RBFSampler  # noqa: E402
from kernax.sklearn._cluster import KernelKMeans, SpectralClustering  # noqa: E402
from kernax.sklearn._decomposition import KernelCCA, KernelPCA  # noqa: E402
from kernax.sklearn._gp.classifier import GaussianProcessClassifier  # noqa: E402
from kernax.sklearn._gp.regressor import GaussianProcessRegressor  # noqa: E402
from kernax.sklearn._learned.estimators import (  # noqa: E402
    LearnedKernelClassifier,
    LearnedKernelRegressor,
)
from kernax.sklearn._logistic import KernelLogisticRegression  # noqa: E402
from kernax.sklearn._ridge import KernelRidge, KernelRidgeCV  # noqa: E402
from kernax.sklearn._svc import SVC, NuSVC  # noqa: E402
from kernax.sklearn._svr import SVR, NuSVR, OneClassSVM  # noqa: E402

__all__ = [
    "SVC",
    "SVR",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "KernelCCA",
    "KernelKMeans",
    "KernelLogisticRegression",
    "KernelPCA",
    "KernelRidge",
    "KernelRidgeCV",
    "LearnedKernelClassifier",
    "LearnedKernelRegressor",
    "NuSVC",
    "NuSVR",
    "Nystroem",
    "OneClassSVM",
    "RBFSampler",
    "SpectralClustering",
]
