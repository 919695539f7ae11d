PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Containers often set this, and each of the tests' many processes would compile clexplore anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test lint notebooks runtime

lab: $(VENV)/.lab runtime
	$(BIN)/python -c "import sys, pathlib; from clexplore.labs.copying import start_jupyter; \
	sys.exit(start_jupyter(pathlib.Path('notebooks'), '00-tour.ipynb', sys.argv[1:]))" $(LAB_FLAGS)

test: $(VENV)/.dev runtime
	$(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder $(TEST_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/.dev runtime
	$(BIN)/python -m clexplore.labs.maintain refresh

runtime: | $(VENV)/.lab
	$(BIN)/python .ci/ensure_runtime.py

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and \
	'clexplore needs Python 3.11 or newer. Name one: make PYTHON=python3.12 ...')"
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.lab $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $(VENV)/.lab $@
