PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE  # the tests start the command many times

.PHONY: demo test lint test-detectron2 test-slurm test-s3 test-light test-benchmarks gpu-check

demo: .venv/.demo
	$(BIN)/vqa-prep demo

# One thread each, since the tests run side by side.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs micromamba.
test-detectron2: .conda/.built
	.conda/bin/python -c "import detectron2"
	.conda/bin/python -m pytest tests/regions/test_detectron2.py

# Needs root, and Debian's slurm-wlm and munge. It starts a cluster of its own on loopback.
test-slurm: .venv/.dev
	$(BIN)/pytest tests/services/slurm.py

# Needs micromamba, for an S3 server that it starts on loopback.
test-s3: .venv/.dev .seaweedfs/bin/weed
	PATH="$(CURDIR)/.seaweedfs/bin:$$PATH" $(BIN)/pytest tests/services/s3.py

# Makes an environment of its own.
test-light: .venv/.dev
	$(BIN)/pytest tests/services/light.py

# Runs every benchmark at a toy size.
test-benchmarks: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal \
		tests/benchmarks/toy_runs.py

GPU_TESTS := $(addprefix tests/regions/,test_fused.py test_gpu.py test_any_device.py)

# Needs neither Beam nor real data; docs/regions-speed.md lists what it does need.
gpu-check:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'no CUDA GPU'"
	$(PYTHON) -m pytest $(GPU_TESTS) -k "not compiles"; \
		tests=$$?; $(PYTHON) benchmarks/regions.py --device cuda && exit $$tests

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv

.venv/.demo .venv/.dev: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --editable ".[$(subst .,,$(@F))]"
	@touch $@

.conda/.built: environment.yml pyproject.toml
	rm -rf .conda
	micromamba create --yes --quiet --prefix ./.conda --file environment.yml
	@touch $@

.seaweedfs/bin/weed:
	micromamba create --yes --quiet --prefix ./.seaweedfs --channel conda-forge seaweedfs
