PYTHON ?= $(shell for each in python3.11 python3.12; do $$each -V >/dev/null 2>&1 && echo $$each && exit; done; echo python3)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup quickstart lint format test-fast test test-full soak test-vllm

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

quickstart: $(READY)
	$(BIN)/nanoverl train quickstart

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

test-fast: $(READY)
	$(BIN)/pytest -m 'not slow and not full and not vllm'

test: $(READY)
	$(BIN)/pytest -m 'not full and not vllm'

test-full: $(READY)
	$(BIN)/pytest -m full

soak: $(READY)
	$(BIN)/python tests/soak.py

# The GPU install, as far as it goes without a GPU. It takes about 12 GB, and its own versions of torch and
# transformers, so constraints.txt does not apply.
test-vllm:
	test -x .venv-vllm/bin/python || $(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/python -m pip install --quiet --editable '.[vllm,dev]'
	.venv-vllm/bin/pytest -m '' tests/test_verl_contract.py 'tests/test_recipes.py::test_r1_zero[r1_zero_math]'
