PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
METAWORLD := $(VENV)-metaworld
NEWEST := $(VENV)-newest
CONDA ?= micromamba

.PHONY: bytecode demo docs install install-metaworld lint site
.PHONY: test test-all test-metaworld test-newest test-uv

demo: $(VENV)/.installed
	$(BIN)/metarl train maml-trpo navigation

install: $(VENV)/.installed-dev

install-metaworld: $(METAWORLD)/.installed

# Tests start many processes, and each would compile the package where Python stores no bytecode.
bytecode: install
	$(BIN)/python -m compileall -q metarl envs

test: bytecode
	$(PYTEST) $(MARKS)

test-all: MARKS := -m "exhaustive or not exhaustive"
test-all: test test-metaworld test-newest test-uv

# `make test` on the newest Python for which conda-forge has a CPU build of torch.
test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/python -m compileall -q metarl envs
	$(NEWEST)/bin/python -m pytest --numprocesses 2 --dist worksteal

test-uv: install
	$(BIN)/python .ci/uv_lock.py

# Write the manual's generated tables and figures again.
docs: install
	PYTHONPATH=experiments $(BIN)/python docs/generate.py

site: install
	$(BIN)/zensical build --clean --strict

# The tests skip themselves where the package does not import, so see that it does.
test-metaworld: install-metaworld
	$(METAWORLD)/bin/python -c 'import metaworld'
	$(METAWORLD)/bin/python -m pytest $(MARKS) -k 'metaworld or meta_world or ml1-reach' \
		tests/envs/test_metaworld.py tests/envs/test_single.py \
		tests/docs/test_meta_world.py tests/experiments/test_scripts.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/method_names.py

$(BIN)/python $(METAWORLD)/bin/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("metarl needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,docs,mujoco,ray,tensorboard]'
	@touch $(VENV)/.installed $@

$(METAWORLD)/.installed: pyproject.toml constraints-metaworld.txt | $(METAWORLD)/bin/python
	$(METAWORLD)/bin/python -m pip install --quiet --constraint constraints-metaworld.txt \
		--editable '.[metaworld]' pytest
	@touch $@

$(NEWEST)/bin/python:
	$(CONDA) create --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge \
		python=3.14 'pytorch=*=cpu*' pip

$(NEWEST)/.installed: pyproject.toml | $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --quiet --editable '.[dev,mujoco,tensorboard]'
	@touch $@
