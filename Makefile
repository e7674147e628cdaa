# The version in .python-version if it is installed, since it needs no C compiler.
PYTHON ?= $(shell python$$(cat .python-version) -c "import sys; print(sys.executable)" 2>/dev/null || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test kernels lint docs

demo: $(VENV)/.product
	$(BIN)/tuner tune studies/breast_cancer.toml

# The tests start hundreds of processes, and idle BLAS threads would spin in each.
test: kernels
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist worksteal

# Compiled once here, rather than by each of the tests' first processes.
kernels: $(VENV)/.checks
	$(BIN)/python -c 'from tuner.cart.subtree_scoring import precompile_scoring; precompile_scoring()'

lint: $(VENV)/.checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.product
	$(BIN)/python -m docs.build_api

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.checks: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $@
