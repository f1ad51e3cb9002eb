PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli cluster evaluation learner memory

.PHONY: install demo test test-slow gpu-check lint wheel

install: .venv/.installed

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("AMU needs Python 3.11 or later: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	@touch $@

demo: install
	$(BIN)/amu demo

# Much of the time goes on starting processes. Idle compute threads must sleep, or two tests slow each other.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 -m "not slow"

# The slow tests, and the CUDA branches on a pretend GPU of each kind.
test-slow: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 -m slow
	for precision in bfloat16 float16; do \
		PRETEND_CUDA=$$precision OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 tests/gpu || exit 1; \
	done

# For a machine with a GPU. It downloads nothing.
gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py
	$(BIN)/pytest --quiet tests/gpu

wheel: install
	rm -rf build dist
	$(BIN)/python -m pip wheel --no-deps --wheel-dir dist .

# mypy and import-linter need the packages under a folder named amu.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p .venv/typing && ln -sfn ../.. .venv/typing/amu
	cd .venv/typing && ../bin/mypy --config-file amu/pyproject.toml $(PACKAGES:%=-p amu.%)
	cd .venv/typing && ../bin/lint-imports --no-cache --no-logo amu/pyproject.toml
