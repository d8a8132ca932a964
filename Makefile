PYTHON ?= python3
# The release that the tests and the published figures ran on.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test test-oldest test-xla

demo: .venv/.installed
	$(BIN)/accelerate launch run_multiple_choice.py

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# The same tests with each dependency at its lower bound.
test-oldest: .venv-oldest/.installed
	USE_TORCH_XLA=0 .venv-oldest/bin/pytest

# Compiling takes most of the time, so XLA does not optimise here.
test-xla: .venv-oldest/.installed
	PJRT_DEVICE=CPU XLA_FLAGS=--xla_backend_optimization_level=0 .venv-oldest/bin/pytest -s tests/xla

# The oldest torch that we support is also the one that torch_xla is built for.
.venv-oldest/.installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	sed -n '/^install_requires/,/^all =/ s/>=/==/p' setup.cfg > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/bounds.txt torch_xla==2.9.0 --editable ".[dev]"
	touch $@

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
