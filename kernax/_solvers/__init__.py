"""Solvers: a file for each algorithm, and one driver that runs them all."""
