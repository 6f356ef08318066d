PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: demo ui test test-slow test-newest faults lint bench real-server

demo: $(VENV)/.installed
	@$(BIN)/perf-dagster demo

ui: export DAGSTER_HOME := $(CURDIR)/.dagster_home
ui: $(VENV)/.installed .dagster_home/dagster.yaml
	$(BIN)/dagster dev -w workspace.yaml

# The quick tests spend a third of their time waiting, so three processes fill two cores.
test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow" tests

test-slow: $(VENV)/.installed-dev .venv-dbt/.installed
	$(BIN)/pytest -n 2 -m slow tests

test-newest: .venv-newest/.installed
	.venv-newest/bin/pytest -n 3 --dist worksteal -m "not duckdb_io and not slow" \
		--ignore tests/policy --ignore tests/store --ignore tests/testing --ignore tests/wire tests

faults: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 tests/faults tests/batch_api tests/policy/test_limiter_runs.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-newest/.installed
	.venv-newest/bin/python -m benchmarks $(ARGS)

# DATA=file.csv measures the model on your own labelled rows: see docs/local-models.md.
real-server: $(VENV)/.installed-dev .venv-llama/.installed
	LLAMA_CPP_PYTHON=.venv-llama/bin/python $(BIN)/pytest -s tests/real_server

# Dagster's libraries pin pandas 2 and their own version of Dagster. Without them, we get the newest of both.
.venv-newest/.installed: pyproject.toml | $(VENV)/.installed-dev
	$(PYTHON) -m venv $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) -e ".[test]" "pandas>=3" uv
	@touch $@

# dbt needs an older pathspec than mypy. Its experimental parser is left out: installing it downloads a program.
.venv-dbt/.installed: | $(VENV)/.installed-dev
	$(PYTHON) -m venv $(@D)
	echo dbt-core-experimental-parser > $(@D)/excluded.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --excludes $(@D)/excluded.txt dbt-duckdb "dbt-core>=1.12"
	@touch $@

.venv-llama/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --only-binary :all: "xllamacpp>=2026.10" gguf huggingface-hub safetensors
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV). The first time takes a minute or two."
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	@touch $@

# Each of Dagster's libraries pins one version of it. When they lag, pip can backtrack for many minutes.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) -e ".[dev]"
	@touch $@ $(VENV)/.installed

.dagster_home/dagster.yaml:
	@mkdir -p $(@D)
	@printf 'telemetry:\n  enabled: false\n' > $@
