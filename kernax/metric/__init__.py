"""Kernels that learn which features and directions matter, from a fit's own gradients."""

from kernax.metric._learn import Learned, learn

__all__ = ["Learned", "learn"]
