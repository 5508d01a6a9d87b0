PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tested release. `make TORCH=torch==2.14.1 ...` takes another, from 2.9 on.
TORCH ?= torch==2.13.0
# The tests of Ray and W&B run only where there is no route out, and skip anywhere else.
LOOPBACK_ONLY ?= $(BIN)/python .ci/loopback_only.py
REPORTS = build/test-reports
# A simulated CUDA device, which fits one release of torch. Where it is absent, the `gpu` tests skip.
SIMULATOR ?= ../shared/simulated-cuda
SIMULATED = $(if $(filter torch==2.13.0,$(TORCH)),$(wildcard $(SIMULATOR)/build.sh))

# Modules are compiled when first imported, which saves minutes over compiling every one at installation.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-main test-ray test-slow test-hub test-simulated test-triton test-oldest test-newest test-xla gpu-report lint docs

quickstart: $(VENV)/.installed
	$(BIN)/python examples/zoo_tour.py runs/tour
	$(BIN)/lightning-lm train

# Two jobs at a time, in this order: the main tests start as soon as either core is free.
test: $(VENV)/.installed-dev
	$(MAKE) --no-print-directory --jobs 2 $(if $(SIMULATED),test-simulated) test-ray lint docs test-main
	@$(BIN)/python .ci/summary.py $(if $(SIMULATED),$(REPORTS)/gpu.xml) $(REPORTS)/ray.xml $(REPORTS)/main.xml

# Each worker starts on one half of the tests, so a folder's fixtures and kernels are mostly built by one
# worker only. The first to finish takes over tests from the other.
test-main: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow and not hub and not ray and not wandb$(if $(SIMULATED), and not gpu)" --junitxml $(REPORTS)/main.xml

test-ray: $(VENV)/.installed-dev
	$(LOOPBACK_ONLY) $(BIN)/pytest -m "(ray or wandb) and not slow" --junitxml $(REPORTS)/ray.xml

# Most of these start several processes. CI runs them after `make test`.
test-slow: $(VENV)/.installed-dev
	$(LOOPBACK_ONLY) $(BIN)/pytest -n 2 --dist worksteal -m slow --junitxml $(REPORTS)/slow.xml
	@$(BIN)/python .ci/summary.py $(REPORTS)/slow.xml

test-hub: $(VENV)/.installed-dev
	$(BIN)/pytest -m hub tests/test_zoo_adapters.py

# Every process loads the device as it starts, and so does each rank that a test launches.
test-simulated: $(VENV)/.installed-dev
	rm -rf build/simulated-cuda && mkdir -p build/simulated-cuda
	cp $(SIMULATOR)/*.* build/simulated-cuda
	PY=$(abspath $(BIN))/python sh build/simulated-cuda/build.sh
	echo "import fakecuda" > build/simulated-cuda/sitecustomize.py
	OMP_NUM_THREADS=1 PYTHONPATH=$(CURDIR)/build/simulated-cuda $(BIN)/pytest -p fakecuda -m gpu \
		--junitxml $(REPORTS)/gpu.xml $$(grep -rl --include='test_*.py' mark.gpu tests)

# Triton (1 GB) stays out of the environment, where torch would find it. It needs no GPU for these.
test-triton: $(VENV)/.installed-dev build/triton/triton
	TRITON_INTERPRET=1 PYTHONPATH=$(CURDIR)/build/triton $(BIN)/pytest tests/models/mlstm/test_triton.py tests/plugins/test_triton_adam.py

build/triton/triton:
	$(BIN)/pip install --quiet --no-compile --no-deps --target build/triton triton

# Every dependency at its lower bound, on the quick tests (7 GB, with that torch's CUDA libraries).
OLDEST_VENV ?= .venv-oldest
QUICK_TESTS ?= tests/cli/test_verbs.py tests/cli/test_sweeps.py tests/tasks/classification/test_probes.py \
	tests/io tests/test_torch_internals.py tests/plugins/test_fused_adam.py \
	tests/plugins/test_sharded.py tests/core/test_settings.py tests/store/test_downloads.py tests/store/test_hub.py \
	tests/models/mlstm/test_layer.py tests/models/scene_text/test_synthetic.py \
	tests/models/lda/test_training.py tests/models/embeddings/test_training.py
test-oldest: $(OLDEST_VENV)/.installed
	$(OLDEST_VENV)/bin/pytest $(QUICK_TESTS)

$(OLDEST_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST_VENV)
	$(PYTHON) .ci/oldest.py > $(OLDEST_VENV)/oldest.txt
	$(OLDEST_VENV)/bin/pip install --quiet --no-compile -r $(OLDEST_VENV)/oldest.txt pytest hypothesis pandas \
		--editable ".[onnx,sweeps]"
	touch $@

# The newest release of everything, installed anew each time, on the newest Python that every extra has wheels for.
NEWEST_PYTHON ?= python3.14
NEWEST_VENV ?= .venv-newest
test-newest:
	$(NEWEST_PYTHON) -m venv --clear $(NEWEST_VENV)
	$(NEWEST_VENV)/bin/pip install --quiet --no-compile pytest hypothesis pandas --editable ".[datasets,hf,onnx,parquet,sweeps]"
	$(NEWEST_VENV)/bin/pytest $(QUICK_TESTS)

# For a machine with a GPU. It uses PYTHON as it is, and installs nothing.
GPU_REPORT ?= build/gpu-report.md
gpu-report:
	$(PYTHON) .ci/gpu_report.py $(GPU_REPORT)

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
