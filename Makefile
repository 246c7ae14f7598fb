PYTHON ?= python3
MODEL ?= local:default
INPUT ?= examples/incident-report.md
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-live lint docs bench stress

demo: .venv/local.installed
	$(BIN)/stretto run examples/incident.py "@$(INPUT)" --model "$(MODEL)"

test: .venv/dev.installed
	$(BIN)/pytest -n auto

test-live: .venv/dev.installed
	$(BIN)/pytest -m live -n auto tests/conformance
	$(BIN)/pytest -m live --ignore tests/conformance

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev.installed
	$(BIN)/zensical build --strict

bench: .venv/dev.installed
	$(BIN)/python benchmarks/compare.py

stress: .venv/dev.installed
	$(BIN)/python benchmarks/stress.py

.venv/%.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stretto needs Python 3.11 or later: run make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python -m uv pip install --quiet --compile-bytecode --editable ".[$*]"
	touch $@
