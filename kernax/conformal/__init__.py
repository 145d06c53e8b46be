"""Intervals and sets of classes that hold the truth at a chosen rate, for any model."""

from kernax.conformal._intervals import Intervals, intervals
from kernax.conformal._jackknife import Jackknife, jackknife
from kernax.conformal._sets import ClassSets, class_sets

__all__ = ["ClassSets", "Intervals", "Jackknife", "class_sets", "intervals", "jackknife"]
