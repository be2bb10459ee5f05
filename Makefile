PYTHON ?= python3
BIN := .venv/bin
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run test test-gpu lint ui

run: .venv/installed
	$(BIN)/python -m runner experiment=quickstart
	@echo "To use these commands, first run: source .venv/bin/activate. Or just run: make ui"

ui: .venv/installed
	$(BIN)/python -m runner ui

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-gpu: .venv/installed-dev
	$(BIN)/python -m pytest -m gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[cpu]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[cpu,dev]'
	touch $@
