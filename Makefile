PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
PY := "$(VENV)/bin/python"
PYTEST := $(PY) -m pytest --dist worksteal

.PHONY: demo lab lab-stop setup-lab setup-hosts test test-hosts test-upstream test-thorough test-dkms guides lint format docs bench build

demo: .venv/.lab
	@$(PY) -m tests.lab.demo

lab: .venv/.lab
	@$(PY) -m tests.lab start

lab-stop: .venv/.lab
	@$(PY) -m tests.lab stop

setup-lab: .venv/.dev
	$(PY) -m tests.lab.binaries

setup-hosts: setup-lab
	$(PY) -m tests.lab.hosts prepare

# Tests spend a part of their time waiting, so two cores carry four workers.
test: setup-lab
	$(PYTEST) -n 4 -m "not hosts and not upstream and not thorough" $(ARGS)

# The scenarios mostly wait for their hosts, so they run side by side.
test-hosts: setup-hosts
	$(PYTEST) -n 4 --dist load -m hosts tests/molecule/test_scenarios.py tests/host $(ARGS)

test-upstream: setup-lab
	$(PYTEST) -n 4 -m upstream $(ARGS)

test-thorough: setup-lab .venv/.bench
	$(PYTEST) -n 2 -m thorough $(ARGS)

test-dkms: .venv/.dev
	SCENARIOS=debian $(PY) -m pytest tests/molecule/test_scenarios.py

# This rewrites the output that the README and the guides show. The guide for hosts runs in a scenario.
guides: setup-hosts
	REFRESH_GUIDES=1 $(PYTEST) -n 2 tests/cluster/guides
	REFRESH_GUIDES=1 SCENARIOS=rollouts $(PYTEST) tests/molecule/test_scenarios.py

lint: .venv/.dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -m tests.lint

format: .venv/.dev
	$(PY) -m ruff check --fix-only .
	$(PY) -m ruff format .

docs: .venv/.dev
	$(PY) -m tests.manual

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
