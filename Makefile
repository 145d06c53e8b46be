# Each target builds the environment that it needs.

PYTHON ?= python3
VENV ?= .venv
# Where an NVIDIA driver is present, JAX comes with its CUDA libraries.
NVIDIA := $(shell command -v nvidia-smi)
JAX ?= $(if $(NVIDIA),jax[cuda13],jax)
PYTEST_ARGS ?=
GPU_VENV ?= $(if $(NVIDIA),.venv-cuda,.venv-pallas)

.PHONY: demo benchmarks test test-full test-mesh test-pallas test-x64 lint notebooks docs clean
.PHONY: gpu-compile gpu-check

demo: $(VENV)/.benchmarks
	$(VENV)/bin/python -m benchmarks.demo

benchmarks: $(VENV)/.benchmarks
	$(VENV)/bin/python -m benchmarks $(BENCHMARK_ARGS)

test: lint test-mesh
	$(VENV)/bin/python -m pytest -q -n 2 --dist worksteal $(if $(NVIDIA),,--quick-compile) $(PYTEST_ARGS)

# A process fixes its devices when it starts.
test-mesh: $(VENV)/.test
	JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=4 $(VENV)/bin/python -m pytest -q -n 2 --quick-compile tests/test_mesh.py $(MESH_ARGS)

# Every combination of options, where `test` takes every pair, and the slowest tests too.
test-full: MESH_ARGS = --full
test-full: lint test-mesh
	$(VENV)/bin/python -m pytest -q -n 2 --dist worksteal --full $(PYTEST_ARGS)

test-x64: $(VENV)/.test
	JAX_ENABLE_X64=1 $(VENV)/bin/python -m pytest -q -n 2 --quick-compile $(PYTEST_ARGS)

lint: $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The Mosaic GPU kernels need JAX 0.11.2 or newer, and so Python 3.12. The native CPU loops run
# here too, on that JAX and fully optimised.
test-pallas: .venv-pallas/.test
	.venv-pallas/bin/python -m pytest -q -n 2 -m "mosaic or native" $(PYTEST_ARGS)

# The real GPU compiler, for cards that need not be there.
gpu-compile: .venv-cuda/.test
	.venv-cuda/bin/python -m benchmarks.gpu_compile $(GPU_COMPILE_ARGS)

# An environment that exists is used as it is, so that a machine with no network can run this.
gpu-check: $(if $(wildcard $(GPU_VENV)/.test),,$(GPU_VENV)/.test)
	$(GPU_VENV)/bin/python -m benchmarks.gpu_check $(KERNAX_DATA) $(GPU_CHECK_ARGS)

notebooks: $(VENV)/.notebooks
	KERNAX_DATA="$(abspath $(KERNAX_DATA))" PATH="$(abspath $(VENV))/bin:$$PATH" \
		jupyter execute --inplace notebooks/*.ipynb

docs: $(VENV)/.docs
	$(VENV)/bin/mkdocs build

clean:
	rm -rf build .venv .venv-pallas .venv-cuda .mypy_cache .pytest_cache .ruff_cache

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q --no-compile -e ".[$*]" "$(JAX)"
	touch $@

.venv-pallas/bin/python .venv-cuda/bin/python: %/bin/python:
	if python3.12 -c "" 2>/dev/null; then python3.12 -m venv $*; \
	else micromamba create -q -y -p ./$* -c conda-forge python=3.12 pip; fi

.venv-pallas/.test: pyproject.toml | .venv-pallas/bin/python
	.venv-pallas/bin/python -m pip install -q --no-compile -e ".[test]" "$(JAX)>=0.11.2"
	touch $@

.venv-cuda/.test: pyproject.toml | .venv-cuda/bin/python
	.venv-cuda/bin/python -m pip install -q --no-compile -e ".[test]" "jax[cuda13]>=0.11.2"
	touch $@
