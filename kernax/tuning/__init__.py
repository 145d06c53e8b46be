"""Choosing hyperparameters: by gradient, by cross-validation, and along a path of `reg`."""

from kernax.tuning._closed_form import LeaveOneOut
from kernax.tuning._criteria import HoldOut, KFold
from kernax.tuning._descent import Tuned, tune
from kernax.tuning._grid import CrossValidation, cross_validate
from kernax.tuning._likelihood import MarginalLikelihood
from kernax.tuning._median import median_lengthscale
from kernax.tuning._parameters import parameters
from kernax.tuning._path import Path, path

__all__ = [
    "CrossValidation",
    "HoldOut",
    "KFold",
    "LeaveOneOut",
    "MarginalLikelihood",
    "Path",
    "Tuned",
    "cross_validate",
    "median_lengthscale",
    "parameters",
    "path",
    "tune",
]
