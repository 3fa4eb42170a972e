PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/causal-jax discover --out=runs/demo-$$(date +%Y%m%d-%H%M%S)

# The tests mostly compile, and their two workers each have one core.
test: export XLA_FLAGS = --xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true
test: export OPENBLAS_NUM_THREADS = 1
test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: requirements.txt setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@
