"""Classifiers for any number of classes, with labels of any type."""

from kernax.multiclass._binary import one_vs_one, one_vs_rest
from kernax.multiclass._classifier import Classifier
from kernax.multiclass._multinomial import multinomial

__all__ = ["Classifier", "multinomial", "one_vs_one", "one_vs_rest"]
