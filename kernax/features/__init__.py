"""Approximations of a kernel by a finite number of features. Each is itself a kernel."""

from kernax.features._fourier import RandomFourier
from kernax.features._nystrom import Nystrom

__all__ = ["Nystrom", "RandomFourier"]
