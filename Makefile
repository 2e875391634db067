PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint benchmark gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cdlgan needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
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
gpu:
	$(PYTHON) -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No CUDA device.")'
	PYTHONPATH=core $(PYTHON) -m pytest tests/core/training/test_cuda.py
	PYTHONPATH=core $(PYTHON) -m benchmarks.speed --device cuda $(ARGS)
