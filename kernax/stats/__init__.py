"""Tests on means in feature space: of two samples, and of independence."""

from kernax.stats._means import PermutationTest, hsic, hsic_test, mmd, mmd_test

__all__ = ["PermutationTest", "hsic", "hsic_test", "mmd", "mmd_test"]
