PYTHON ?= python3
BIN := .venv/bin
# Each has an environment of its own, because its pins clash with Sova's or with another's.
PEERS := a2a-0.3 mcp-1 acp slim agora hf-discover
NODE_PEERS := tests/peers/node
# Container images often set it. The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo peers test lint docs bench chaos pins

demo: .venv/ready
	$(BIN)/sova demo

peers: $(PEERS:%=.venv-%/ready) $(NODE_PEERS)/node_modules/ready

# A test spends a third of its time waiting, so three workers fill two cores.
test: .venv/ready peers
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites docs/reference/ from the code.
docs: .venv/ready
	$(BIN)/python -m docs.generate

bench: .venv/ready
	$(BIN)/python -m bench

chaos: .venv/ready
	$(BIN)/python -m tests.chaos $(CHAOS)

# Rewrites the pinned versions from pyproject.toml and requirements/*.in. Needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) --all-extras pyproject.toml requirements/dev.in -o requirements/dev.txt
	for it in $(PEERS); do $(PIN) requirements/$$it.in -o requirements/$$it.txt || exit; done

.venv/ready: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements/dev.txt -e .
	touch $@

.venv-%/ready: requirements/%.txt | .venv/ready
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D) install --quiet --no-compile --no-deps -r $<
	touch $@

$(NODE_PEERS)/node_modules/ready: $(NODE_PEERS)/package-lock.json
	cd $(NODE_PEERS) && npm ci --silent --ignore-scripts --no-audit --no-fund
	touch $@
