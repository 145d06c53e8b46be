"""Kernel methods on JAX: any kernel, solved fast, under `jit`, `vmap` and `grad`.

The names in `__all__` are the public interface. Modules that start with an underscore are not.
"""

from kernax import (
    cluster,
    conformal,
    embed,
    features,
    gp,
    graphs,
    images,
    metric,
    multiclass,
    neighbors,
    networks,
    plot,
    qp,
    semisupervised,
    stats,
    strings,
    tuning,
)
from kernax._fitting.diagnostics import gradient_diagnostics
from kernax._fitting.duality import dual_value, duality_gap, primal_value, primal_weights
from kernax._fitting.fit import fit, logistic, nu_svm, nu_svr, one_class_svm, ridge, svm, svr
from kernax._fitting.model import Model
from kernax._fitting.solve import solve
from kernax._fitting.validity import check_kernel, clip_eigenvalues
from kernax._geometry.metric import distance
from kernax._kernels.base import Kernel
from kernax._kernels.coregionalized import Coregionalized
from kernax._kernels.dot_product import Linear, Polynomial, Sigmoid
from kernax._kernels.functions import as_kernel
from kernax._kernels.spectral_mixture import SpectralMixture
from kernax._kernels.stationary import (
    RBF,
    ExponentialPower,
    Laplacian,
    Matern,
    Periodic,
    RationalQuadratic,
)
from kernax._kernels.tabular import Categorical, Mixture, Projected
from kernax._loop.iteration import SolverState
from kernax._losses.base import Loss
from kernax._losses.logistic import Logistic
from kernax._losses.piecewise import (
    EpsilonInsensitive,
    Hinge,
    Huber,
    Quantile,
    SmoothHinge,
    Squared,
    SquaredHinge,
)
from kernax._operators.base import Gram
from kernax._operators.build import gram, gram_operator
from kernax._problem.solution import Solution
from kernax._runtime.cache import cache_programs
from kernax._runtime.status import ConvergenceWarning, SolveError, Status
from kernax._saving.file import load, save
from kernax._solvers.base import Solver
from kernax._solvers.dual.projected_gradient import ProjectedGradient
from kernax._solvers.dual.working_set import WorkingSet
from kernax._solvers.newton.newton import Newton
from kernax._solvers.ridge.cholesky import Cholesky
from kernax._solvers.ridge.conjugate_gradient import ConjugateGradient
from kernax._solvers.stochastic.coordinate_descent import CoordinateDescent
from kernax._solvers.stochastic.sag import SAG, SAGA
from kernax._solvers.stochastic.sdca import SDCA
from kernax._solvers.stochastic.sgd import SGD

__version__ = "0.1.0"

__all__ = [
    "RBF",
    "SAG",
    "SAGA",
    "SDCA",
    "SGD",
    "Categorical",
    "Cholesky",
    "ConjugateGradient",
    "ConvergenceWarning",
    "CoordinateDescent",
    "Coregionalized",
    "EpsilonInsensitive",
    "ExponentialPower",
    "Gram",
    "Hinge",
    "Huber",
    "Kernel",
    "Laplacian",
    "Linear",
    "Logistic",
    "Loss",
    "Matern",
    "Mixture",
    "Model",
    "Newton",
    "Periodic",
    "Polynomial",
    "Projected",
    "ProjectedGradient",
    "Quantile",
    "RationalQuadratic",
    "Sigmoid",
    "SmoothHinge",
    "Solution",
    "SolveError",
    "Solver",
    "SolverState",
    "SpectralMixture",
    "Squared",
    "SquaredHinge",
    "Status",
    "WorkingSet",
    "as_kernel",
    "cache_programs",
    "check_kernel",
    "clip_eigenvalues",
    "cluster",
    "conformal",
    "distance",
    "dual_value",
    "duality_gap",
    "embed",
    "features",
    "fit",
    "gp",
    "gradient_diagnostics",
    "gram",
    "gram_operator",
    "graphs",
    "images",
    "load",
    "logistic",
    "metric",
    "multiclass",
    "neighbors",
    "networks",
    "nu_svm",
    "nu_svr",
    "one_class_svm",
    "plot",
    "primal_value",
    "primal_weights",
    "qp",
    "ridge",
    "save",
    "semisupervised",
    "solve",
    "stats",
    "strings",
    "svm",
    "svr",
    "tuning",
]
