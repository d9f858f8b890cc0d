PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN = $(abspath $(VENV))/bin

.PHONY: demo test lint

demo: $(VENV)/.package
	@PATH="$(BIN):$$PATH" examples/demo.sh

test: $(VENV)/.tools
	"$(BIN)/python" -m pytest -n auto --dist worksteal

lint: $(VENV)/.tools
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet "$(TORCH)" numpy --editable .
	@touch "$@"

$(VENV)/.tools: $(VENV)/.package requirements-dev.txt
	"$(BIN)/python" -m pip install --quiet --requirement requirements-dev.txt
	@touch "$@"
