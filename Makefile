PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
PY := "$(VENV)/bin/python"

.PHONY: demo lab lab-stop test-parts test test-thorough test-dkms lint format bench build

demo: .venv/.lab
	@$(PY) -m tests.lab.demo

lab: .venv/.lab
	@$(PY) -m tests.lab start

lab-stop: .venv/.lab
	@$(PY) -m tests.lab stop

test-parts: .venv/.dev
	$(PY) -m tests.lab.binaries
	$(PY) -m tests.lab.hosts prepare

# Tests wait for a part of their time, so two cores carry three workers.
test: test-parts
	$(PY) -m pytest -n 3 --dist worksteal -m "not thorough" $(ARGS)

test-thorough: .venv/.dev .venv/.bench
	$(PY) -m tests.lab.binaries
	$(PY) -m pytest -n 2 --dist worksteal -m thorough $(ARGS)

test-dkms: .venv/.dev
	SCENARIOS=debian $(PY) -m pytest tests/host/test_scenarios.py

lint: .venv/.dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -m tests.lint

format: .venv/.dev
	$(PY) -m ruff check --fix-only .
	$(PY) -m ruff format .

bench: .venv/.bench
	@$(PY) -m tests.bench $(ARGS)

build: .venv/.lab
	$(PY) -m ansible galaxy collection build --force --output-path build

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.lab: requirements-lab.txt meta/requirements.txt .venv/pyvenv.cfg
	$(PY) -m pip install -qq -r $<
	@touch $@

.venv/.dev: requirements-dev.txt .venv/.lab
	$(PY) -m pip install -qq -r $<
	@touch $@

.venv/.bench: requirements-bench.txt .venv/.lab
	$(PY) -m pip install -qq --no-deps --no-compile --upgrade --target .venv/peers -r $<
	@touch $@
