PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tested release. `make TORCH=torch==2.14.1 ...` takes another from 2.9 to 2.14.
TORCH ?= torch==2.13.0
# Ray's tests run only where there is no route out, and skip anywhere else.
LOOPBACK_ONLY ?= $(wildcard ../shared/bin/loopback-only)

# Modules are compiled when first imported, which saves minutes over compiling every one at installation.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-ray test-xla lint

quickstart: $(VENV)/.installed
	$(BIN)/python examples/zoo_tour.py runs/tour
	$(BIN)/lightning-lm train

# mypy and Ray's tests keep one core busy each.
test: $(VENV)/.installed-dev
	$(MAKE) --jobs 2 lint test-ray
	$(BIN)/pytest -n 2 --dist loadfile -m "not ray"

test-ray: $(VENV)/.installed-dev
	$(LOOPBACK_ONLY) $(BIN)/pytest -m ray || [ $$? = 5 ]

# torch-xla fits one release of torch, so it gets an environment of its own (7 GB). Without these variables
# it asks a cloud's metadata server about the TPU.
XLA_VENV ?= .venv-xla
test-xla: $(XLA_VENV)/.installed
	PJRT_DEVICE=CPU TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE=v4-8 \
		$(LOOPBACK_ONLY) $(XLA_VENV)/bin/python -m pytest tests/models/xlnet/test_tpu.py

$(XLA_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(XLA_VENV)
	$(XLA_VENV)/bin/pip install --quiet torch==2.9.0 torch-xla==2.9.0 pytest s3fs "moto[s3]" flask-cors --editable .
	touch $@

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
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
