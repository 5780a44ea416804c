PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: study test lint notebooks bench

study: $(VENV)/.runtime
	$(BIN)/jaxfit study line_normal line_student_t line_mixture efron_morris

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace --NbClientApp.timeout=600 notebooks/*.ipynb

bench: $(VENV)/.runtime
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.peers.startup
	$(BIN)/python -m benchmarks.gradient_cost
	$(BIN)/python -m benchmarks.bridges
	$(BIN)/python -m benchmarks.auto
	$(BIN)/python -m benchmarks.coordinates
	$(BIN)/python -m benchmarks.latent
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.command_line
	$(BIN)/python -m benchmarks.calibration
	$(BIN)/python -m benchmarks.reliability

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@
