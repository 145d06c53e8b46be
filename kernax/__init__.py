"""Kernel methods on JAX: any kernel, solved fast, under `jit` and `vmap`.

The names in `__all__` are the public interface. Modules that start with an underscore are not.
"""

from kernax._fit import fit, ridge, svm, svr
from kernax._kernels.base import Kernel
from kernax._kernels.dot_product import Linear, Polynomial, Sigmoid
from kernax._kernels.functions import as_kernel
from kernax._kernels.stationary import RBF, Laplacian, Matern, Periodic, RationalQuadratic
from kernax._losses import EpsilonInsensitive, Hinge, Loss, Squared
from kernax._model import Model
from kernax._operators.base import Gram
from kernax._operators.build import gram, gram_operator
from kernax._solvers.base import Solver, SolverState
from kernax._solvers.cholesky import Cholesky
from kernax._solvers.conjugate_gradient import ConjugateGradient
from kernax._solvers.projected_gradient import ProjectedGradient
from kernax._solvers.solution import Solution
from kernax._solvers.solve import solve
from kernax._solvers.working_set import WorkingSet
from kernax._status import ConvergenceWarning, SolveError, Status

__version__ = "0.1.0"

__all__ = [
    "RBF",
    "Cholesky",
    "ConjugateGradient",
    "ConvergenceWarning",
    "EpsilonInsensitive",
    "Gram",
    "Hinge",
    "Kernel",
    "Laplacian",
    "Linear",
    "Loss",
    "Matern",
    "Model",
    "Periodic",
    "Polynomial",
    "ProjectedGradient",
    "RationalQuadratic",
    "Sigmoid",
    "Solution",
    "SolveError",
    "Solver",
    "SolverState",
    "Squared",
    "Status",
    "WorkingSet",
    "as_kernel",
    "fit",
    "gram",
    "gram_operator",
    "ridge",
    "solve",
    "svm",
    "svr",
]
