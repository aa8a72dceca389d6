PYTHON ?= python3
BIN := .venv/bin
NODE_PEERS := tests/peers/node

.PHONY: demo test lint bench chaos pins

demo: .venv/ready
	$(BIN)/sova demo

test: .venv/ready .venv-a2a-0.3/ready .venv-mcp-1/ready .venv-acp/ready .venv-slim/ready .venv-agora/ready .venv-hf-discover/ready $(NODE_PEERS)/node_modules/ready
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m bench

chaos: .venv/ready
	$(BIN)/python -m tests.chaos $(CHAOS)

# Rewrites the pinned versions from pyproject.toml and requirements/*.in. Needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) --all-extras pyproject.toml requirements/dev.in -o requirements/dev.txt
	$(PIN) requirements/a2a-0.3.in -o requirements/a2a-0.3.txt
	$(PIN) requirements/mcp-1.in -o requirements/mcp-1.txt
	$(PIN) requirements/acp.in -o requirements/acp.txt
	$(PIN) requirements/slim.in -o requirements/slim.txt
	$(PIN) requirements/agora.in -o requirements/agora.txt
	$(PIN) requirements/hf-discover.in -o requirements/hf-discover.txt

.venv/ready: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements/dev.txt -e .
	touch $@

.venv-%/ready: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

$(NODE_PEERS)/node_modules/ready: $(NODE_PEERS)/package-lock.json
	cd $(NODE_PEERS) && npm ci --silent --ignore-scripts --no-audit --no-fund
	touch $@
