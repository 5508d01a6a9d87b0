PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tested release. `make TORCH=torch==2.14.1 ...` takes another from 2.9 to 2.14.
TORCH ?= torch==2.13.0
# Ray's tests run only where there is no route out, and skip anywhere else.
LOOPBACK_ONLY ?= $(wildcard ../shared/bin/loopback-only)

.PHONY: quickstart test lint

quickstart: $(VENV)/.installed
	$(BIN)/lightning-lm train

test: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not ray"
	$(LOOPBACK_ONLY) $(BIN)/pytest -m ray || [ $$? = 5 ]

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
