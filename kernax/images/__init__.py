"""Kernels on histograms, and histograms of images."""

from kernax.images._histograms import histograms
from kernax.images._kernels import ChiSquared, Intersection, SpatialPyramid

__all__ = ["ChiSquared", "Intersection", "SpatialPyramid", "histograms"]
