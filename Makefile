PYTHON ?= python3
BIN := .venv/bin
# Any command that takes pip's arguments, such as `uv pip install --python .venv`.
INSTALLER ?= $(BIN)/python -m pip install
export MLFLOW_DISABLE_TELEMETRY := true
# The tests start hundreds of interpreters, and each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-gpu test-lowest test-packages test-slurm bench lint ui

run: .venv/installed
	$(BIN)/python -m runner experiment=quickstart
	@echo "To use these commands, first run: source .venv/bin/activate. Or just run: make ui"

ui: .venv/installed
	$(BIN)/python -m runner ui

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 3 --dist worksteal

test-gpu: .venv/installed-dev
	$(BIN)/python -m pytest -m gpu

# Each dependency at the lowest version that pyproject.toml admits, in an environment of its own.
# Between them, these files use every dependency. LOWEST_TESTS=tests runs them all.
LOWEST_TESTS ?= $(addprefix tests/,sweep/test_api.py export/test_export.py tracking/test_mlflow_stores.py \
	plan/test_plan.py report/test_report.py analysis/test_statistics.py \
	tracking/test_tracking.py tuning/test_tune.py)
test-lowest: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct pyproject.toml \
		> .venv-lowest/lowest.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest -c .venv-lowest/lowest.txt -e '.[cpu,dev]'
	@# The tests read only a schema from Kernel Tuner, whose current release wants a newer SciPy.
	$(BIN)/uv pip install --quiet --python .venv-lowest -c constraints.txt --no-deps kernel-tuner
	@# The release's store in the fixtures has the schema of a later MLflow than the lowest.
	.venv-lowest/bin/python -m pytest $(LOWEST_TESTS) -k "not runs_of_the_release"

test-packages: .venv/installed-dev
	PYTHON=$(PYTHON) $(BIN)/python -m pytest -m packages --verbose --capture=no

test-slurm: .venv/installed-dev
	tests/with-slurm $(BIN)/python -m pytest -m slurm --verbose tests/cluster/test_slurm.py

bench: .venv/installed-dev
	$(BIN)/python benchmarks/targets.py $(ONLY)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALLER) --quiet -c constraints.txt -e '.[cpu]'
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALLER) --quiet -c constraints.txt -e '.[cpu,dev]'
	touch .venv/installed $@
