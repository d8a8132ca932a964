PYTHON ?= python3
# The release that the tests and the published figures ran on.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test

demo: .venv/.installed
	$(BIN)/accelerate launch run_multiple_choice.py --vat_eps 1.0

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
