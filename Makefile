PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint lowest bench gpu

run: .venv/.installed
	@$(BIN)/hbounds run config/config.yaml --cores $(CORES)

test: lint
	$(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow benchmarks/usual/Snakefile

# The tests again, in an environment with each dependency at the floor that pyproject.toml gives it.
lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -n 's/^ *"\(.*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-lowest/floors.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/floors.txt --editable ".[dev]"
	.venv-lowest/bin/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

bench: .venv/.installed-dev
	$(INSTALL) --no-deps torchattacks  # it pins an old `requests`, which it does not need here
	$(BIN)/python -m benchmarks $(NAMES)

# With the Python at hand, which needs only pytest and what a job imports.
gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no GPU')"
	PYTHONPATH=src $(PYTHON) -m pytest tests/test_gpu.py
	PYTHONPATH=src $(PYTHON) -m benchmarks gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch .venv/.installed $@
