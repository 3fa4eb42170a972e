PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/causal-jax discover --out=runs/demo-$$(date +%Y%m%d-%H%M%S)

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
