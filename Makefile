# Targets install what they need into .venv, at the versions in constraints.txt. test-windows and test-lowest have
# environments of their own, and bench-gpu uses the machine's.
PYTHON ?= python3
BIN := .venv/bin
FAST_TESTS := tests/test_docstrings.py tests/test_layout.py tests/compat/test_api.py \
	tests/parenv/test_wrappers.py tests/agents/test_losses.py tests/agents/test_rollouts.py tests/agents/test_presets.py


.PHONY: demo demo-driving docs test test-fast test-windows test-lowest pytest lint bench bench-gpu offline-packages

demo: .venv/train.installed
	$(BIN)/python examples/train_2048.py --minutes 2

demo-driving: .venv/metadrive.ready
	$(BIN)/python examples/train_metadrive.py

test: lint docs pytest

test-fast: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not ray" $(FAST_TESTS)

docs: .venv/dev.installed
	$(BIN)/mkdocs build --strict

test-windows:
	PYTHON=$(PYTHON) .ci/test-windows $(ARGS)

test-lowest:
	$(PYTHON) scripts/check_lower_bounds.py .venv-lowest

pytest: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy parenv
	$(BIN)/lint-imports

bench: .venv/dev.installed
	$(BIN)/python -m benchmarks.throughput

# It installs nothing. For a machine with no network, run `make offline-packages` elsewhere and copy the folder too.
bench-gpu: export PYTHONPATH := $(if $(PYTHONPATH),$(PYTHONPATH):)$(CURDIR)/.offline
bench-gpu:
	@$(PYTHON) -c 'import sys, importlib.util as u; sys.exit(0 if u.find_spec("gymnasium") else "Gymnasium is missing: run make offline-packages where there is a network, and copy .offline here")'
	$(PYTHON) -m benchmarks.gpu $(PARTS)

# What a stock PyTorch image lacks. They are pure Python, so they suit any machine.
offline-packages:
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --upgrade --target .offline --constraint constraints.txt \
		gymnasium farama-notifications pettingzoo platformdirs tqdm tyro docstring-parser typeguard

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("parenv needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/metadrive.ready: .venv/train.installed
	PIP_CONSTRAINT=constraints.txt PIP_QUIET=1 $(BIN)/python -m parenv.envs.metadrive.install
	touch $@

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
