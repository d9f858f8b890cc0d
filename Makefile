PYTHON ?=
VENV ?= .venv
# 2.13 has no wheel for a later Python, which gets the newest torch.
TORCH ?= torch==2.13.0; python_version < '3.15'
MARKS ?= not slow and not exhaustive
# Tests also wait for time limits, so one more worker than cores.
WORKERS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) + 1)))
BIN = $(abspath $(VENV))/bin

.PHONY: demo test lint bench campaign convergence conformance sweep releases

demo: $(VENV)/.package
	@PATH="$(BIN):$$PATH" examples/demo.sh

test: $(VENV)/.tools
	"$(BIN)/python" -m pytest -n $(WORKERS) --dist worksteal -m "$(MARKS)"

lint: $(VENV)/.tools
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# An environment of its own, because a peer needs an older pytest.
bench: $(VENV)-bench/.peers
	"$(VENV)-bench/bin/python" benchmarks/run.py $(ARGS)

campaign: $(VENV)/.tools
	"$(BIN)/python" tests/support/campaign.py $(ARGS)

convergence: $(VENV)/.tools
	"$(BIN)/python" tests/support/convergence.py $(ARGS)

conformance: $(VENV)/.tools
	"$(BIN)/python" benchmarks/conformance.py $(ARGS)

sweep: $(VENV)/.tools
	"$(BIN)/python" -m pytest tests/support/sweep.py --device=mps --mps-emulate -n auto --dist worksteal $(ARGS)

releases: $(VENV)/.tools
	"$(BIN)/python" scripts/derive_releases.py "$(VENV)/wheels" $(ARGS)
	"$(BIN)/python" scripts/derive_lacking_functions.py

$(VENV)/.package: pyproject.toml
	@scripts/make-venv.sh "$(VENV)" $(PYTHON)
	"$(BIN)/python" -m pip install --quiet torch "$(TORCH)" numpy --editable ".[emulate]"
	@touch "$@"

$(VENV)/.tools: $(VENV)/.package requirements-dev.txt
	"$(BIN)/python" -m pip install --quiet --requirement requirements-dev.txt
	@touch "$@"

$(VENV)-bench/.peers: pyproject.toml benchmarks/requirements.txt
	@scripts/make-venv.sh "$(VENV)-bench" $(PYTHON)
	"$(VENV)-bench/bin/python" -m pip install --quiet torch "$(TORCH)" numpy --editable ".[emulate]" -r benchmarks/requirements.txt
	@touch "$@"
