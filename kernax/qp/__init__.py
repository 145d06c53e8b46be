"""Convex quadratic programs, under `jit`, `vmap` and `grad`."""

from kernax.qp._conjugate_gradient import ConjugateGradient
from kernax.qp._ellipsoid import Ellipsoid
from kernax.qp._interior_point import InteriorPoint
from kernax.qp._primal_dual import PrimalDual
from kernax.qp._solve import Solution, solve
from kernax.qp._svm import dual_svm, hard_margin_svm, soft_margin_svm

__all__ = [
    "ConjugateGradient",
    "Ellipsoid",
    "InteriorPoint",
    "PrimalDual",
    "Solution",
    "dual_svm",
    "hard_margin_svm",
    "soft_margin_svm",
    "solve",
]
