"""Finite feature maps, exact and approximate. Each is itself a kernel."""

from kernax.features._explicit import Monomials, Powers, Taylor
from kernax.features._fourier import RandomFourier
from kernax.features._mercer import Mercer
from kernax.features._nystrom import Nystrom

__all__ = ["Mercer", "Monomials", "Nystrom", "Powers", "RandomFourier", "Taylor"]
