PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench pins

demo: .venv/ready
	$(BIN)/sova demo

test: .venv/ready .venv-a2a-0.3/ready
	$(BIN)/pytest

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m bench

# Rewrites the pinned versions from pyproject.toml and requirements/*.in. Needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) --extra postgresql pyproject.toml requirements/dev.in -o requirements/dev.txt
	$(PIN) requirements/a2a-0.3.in -o requirements/a2a-0.3.txt

.venv/ready: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements/dev.txt -e .
	touch $@

.venv-a2a-0.3/ready: requirements/a2a-0.3.txt
	$(PYTHON) -m venv .venv-a2a-0.3
	.venv-a2a-0.3/bin/pip install --quiet -r $<
	touch $@
