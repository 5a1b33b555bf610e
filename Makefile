# Each target sets up what it needs in $(VENV). Only Python 3.11 or later is required.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= build/peers
RACE_ARGS ?=
PYTEST_ARGS ?= -n 2
SOURCES := $(wildcard src tests tools examples benchmarks)

.PHONY: bench demo test soak lint format docs clean

demo: $(VENV)/.runtime
	@$(BIN)/oarlock demo

test: $(VENV)/.development
	$(BIN)/pytest $(PYTEST_ARGS)

soak: $(VENV)/.development
	$(BIN)/pytest -rP tests/soak

lint: $(VENV)/.development
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.development
	$(BIN)/ruff check --fix $(SOURCES)
	$(BIN)/ruff format $(SOURCES)

docs: $(VENV)/.development
	$(BIN)/python tools/coverage_page.py

# Run it on an idle machine. The peers take several GB, so they have an environment of their own.
bench: $(VENV)/.runtime $(PEERS)/.installed
	$(BIN)/python benchmarks/race/race.py --peers $(PEERS)/bin/python --cold --json build/race.json $(RACE_ARGS)
	$(BIN)/python benchmarks/report.py build/race.json --chart build/race.svg

clean:
	rm -rf $(VENV) build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@ $(VENV)/.runtime

$(PEERS)/.installed: benchmarks/race/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --disable-pip-version-check --requirement $<
	@touch $@
