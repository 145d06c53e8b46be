"""Kernels: a file for each family, and one for the rules that combine them."""
