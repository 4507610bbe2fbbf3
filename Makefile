PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo quick test lowest families lint docs gpu-check

setup: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/lookalike demo

quick: setup
	$(BIN)/pytest --quiet -m quick --numprocesses auto --maxprocesses 4 --dist worksteal

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The quick tests, with each of our own requirements at the lowest version that we allow.
lowest: setup
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable '.[serve,sift,raw,jxl,lora,huggingface,tensorboard,benchmarks]' 'pytest>=8' 'hypothesis>=6.100'
	build/lowest/bin/pytest --quiet -m quick --ignore tests/server --ignore tests/scale

families: setup
	LOOKALIKE_ALL_FAMILIES=1 $(BIN)/pytest --quiet -rs tests/nn/test_every_family.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/mkdocs build

gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py
