"""Kernels on strings, by characters or by words."""

from kernax.strings._kernels import Spectrum, WeightedDegree
from kernax.strings._subsequence import Subsequence
from kernax.strings._text import Text, encode

__all__ = ["Spectrum", "Subsequence", "Text", "WeightedDegree", "encode"]
