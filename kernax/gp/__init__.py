"""Gaussian processes: predictions with error bars, sample paths, and learned hyperparameters."""

from kernax.gp._fit import fit, fit_classifier
from kernax.gp._laplace import Laplace, classifier
from kernax.gp._likelihood import Evidence, evidence, log_marginal_likelihood
from kernax.gp._paths import Paths
from kernax.gp._posterior import Posterior, posterior

__all__ = [
    "Evidence",
    "Laplace",
    "Paths",
    "Posterior",
    "classifier",
    "evidence",
    "fit",
    "fit_classifier",
    "log_marginal_likelihood",
    "posterior",
]
