PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tested release. `make TORCH=torch==2.14.1 ...` takes another from 2.9 to 2.14.
TORCH ?= torch==2.13.0
# The tests of Ray and W&B run only where there is no route out, and skip anywhere else.
LOOPBACK_ONLY ?= $(BIN)/python .ci/loopback_only.py
REPORTS = build/test-reports

# Modules are compiled when first imported, which saves minutes over compiling every one at installation.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-main test-ray test-xla lint docs

quickstart: $(VENV)/.installed
	$(BIN)/python examples/zoo_tour.py runs/tour
	$(BIN)/lightning-lm train

# Two jobs at a time, in this order: the main tests start as soon as either core is free.
test: $(VENV)/.installed-dev
	$(MAKE) --no-print-directory --jobs 2 test-ray lint docs test-main
	@$(BIN)/python .ci/summary.py $(REPORTS)/ray.xml $(REPORTS)/main.xml

# Each worker starts on one half of the tests, so a folder's fixtures and kernels are mostly built by one
# worker only. The first to finish takes over tests from the other.
test-main: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not ray and not wandb" --junitxml $(REPORTS)/main.xml

test-ray: $(VENV)/.installed-dev
	$(LOOPBACK_ONLY) $(BIN)/pytest -m "ray or wandb" --junitxml $(REPORTS)/ray.xml

# torch-xla fits one release of torch, so it gets an environment of its own (7 GB). Without these variables
# it asks a cloud's metadata server about the TPU.
XLA_VENV ?= .venv-xla
test-xla: BIN = $(XLA_VENV)/bin
test-xla: $(XLA_VENV)/.installed
	PJRT_DEVICE=CPU TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE=v4-8 \
		$(LOOPBACK_ONLY) $(BIN)/python -m pytest tests/models/xlnet/test_tpu.py

$(XLA_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(XLA_VENV)
	$(XLA_VENV)/bin/pip install --quiet torch==2.9.0 torch-xla==2.9.0 pytest s3fs "moto[s3]" flask-cors --editable .
	touch $@

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile "$(TORCH)"
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
