"""Settings shared by the tests and the docstring examples."""

import gc
import itertools
import os
import zlib
from pathlib import Path

# Workers share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import pytest

import kernax


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="every combination, not every pair")
    parser.addoption("--one-in", type=int, default=1, help="a fixed sample of the tests")
    parser.addoption("--data", type=Path, help="a folder of real data sets: docs/performance.md")
    parser.addoption("--quick-compile", action="store_true", help="leave machine code unoptimised")


def pytest_configure(config):
    """Nearly all of the tests' time is compilation, and flags and a cache save most of it."""
    kernax.cache_programs(config.cache.mkdir("programs"))
    if config.getoption("numprocesses", None):  # the workers fill the cores, and inherit this
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if config.getoption("quick_compile"):
        flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
        flags.append("--xla_cpu_parallel_codegen_split_count=1")
        if jax.__version_info__ < (0, 11):
            flags.append("--xla_cpu_use_fusion_emitters=false")
        os.environ["XLA_FLAGS"] = " ".join(flags).strip()


def pytest_collection_modifyitems(config, items):
    """The sample goes by name, so that a new test changes no other's place in it."""
    share = config.getoption("one_in")
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % share == 0]


def pytest_collection_finish():
    """Tracing makes many objects, and each collection would walk through all modules again."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(kx=kernax, jax=jax, jnp=jax.numpy, np=np)


_tests_run, _MAPPINGS = itertools.count(1), Path("/proc/self/maps")


@pytest.fixture(autouse=True)
def _release_programs():
    """Thousands of compiled programs would exhaust the 65,530 memory mappings that Linux allows."""
    yield
    if next(_tests_run) % 5:
        return
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
