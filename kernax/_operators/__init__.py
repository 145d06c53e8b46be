"""Gram operators: the only way in which a solver sees the data."""
