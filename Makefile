PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint benchmark gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml .python-version
	@command -v $(PYTHON) >/dev/null || { echo "Install $(PYTHON), or name it: make PYTHON=PATH" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/cdlgan demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/pip install --no-deps torch-mimicry==0.1.16
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Uses the torch that the machine already has, and needs only the library.
gpu: PYTHON = python3
gpu:
	$(PYTHON) -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No CUDA device.")'
	PYTHONPATH=core $(PYTHON) -m pytest tests/core/training/test_cuda.py
	PYTHONPATH=core $(PYTHON) -m benchmarks.speed --device cuda $(ARGS)
