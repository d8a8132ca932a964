PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-xla

demo: .venv/.installed
	$(BIN)/accelerate launch run_multiple_choice.py

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# Compiling takes most of the time, so XLA does not optimise here.
test-xla: .venv-xla/.installed
	PJRT_DEVICE=CPU XLA_FLAGS=--xla_backend_optimization_level=0 .venv-xla/bin/pytest -s tests/xla

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The newest torch_xla is built for an older Python and torch than we otherwise require.
.venv-xla/.installed: setup.cfg
	PYENV_VERSION=3.13 python3.13 -m venv .venv-xla
	sed -n '/^install_requires/,/^$$/ { /^ *torch>/d; /^ /p; }' setup.cfg > .venv-xla/others.txt
	.venv-xla/bin/pip install --quiet torch==2.9.0 torch_xla==2.9.0 pytest --requirement .venv-xla/others.txt
	.venv-xla/bin/pip install --quiet --no-deps --ignore-requires-python --editable .
	touch $@
