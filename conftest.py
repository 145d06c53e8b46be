"""Settings shared by the tests and the docstring examples."""

import os
from pathlib import Path

# Workers share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import pytest

import kernax


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="every combination, not every pair")
    parser.addoption("--data", type=Path, help="a folder of real data sets: docs/performance.md")


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(kx=kernax, jax=jax, jnp=jax.numpy, np=np)


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Thousands of compiled programs would exhaust the process's memory mappings."""
    yield
    jax.clear_caches()
