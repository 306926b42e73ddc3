# Every target but bench-gpu installs what it needs, at the versions in constraints.txt: test-windows into
# .venv-windows, and the others into .venv.
PYTHON ?= python3
BIN := .venv/bin


.PHONY: demo test test-windows pytest lint bench bench-gpu

demo: .venv/train.installed
	$(BIN)/python examples/train_2048.py --minutes 2

test: lint pytest

test-windows:
	PYTHON=$(PYTHON) .ci/test-windows $(ARGS)

pytest: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy parenv
	$(BIN)/lint-imports

bench: .venv/dev.installed
	$(BIN)/python -m benchmarks.throughput

bench-gpu:
	$(PYTHON) -m benchmarks.gpu $(PARTS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("parenv needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
