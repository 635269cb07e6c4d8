# Every target sets up .venv itself. It needs only Python 3.11 or later.

PYTHON ?= $(or $(shell for name in python3.11 python3 python3.12 python3.13 python3.14 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; \
	done),$(error Muster needs Python 3.11 or later: name yours with PYTHON=/path/to/python))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
STUBS := muster_core/rpc/generated

.PHONY: run test test-long test-kube mutants lint proto check-proto bench growth soak pins

run: .venv/installed  ## competing gangs on a real cluster
	$(BIN)/python examples/competing-gangs/demo.py

test: .venv/installed-dev  ## ARGS go to pytest, as in ARGS='-k preemption'
	$(BIN)/python -m pytest --numprocesses 2 --dist loadscope -m "not slow and not long" $(ARGS)

test-long: .venv/installed-dev  ## the tests that take many seconds each
	$(BIN)/python -m pytest --numprocesses 2 --dist loadscope -m "long and not slow" $(ARGS)

test-kube: .venv/installed-dev  ## the slow tests against Kubernetes' own control plane
	$(BIN)/python -m pytest -m slow $(ARGS)

mutants: .venv/installed-dev  ## plants bugs one at a time; ARGS may be words of their names or files
	$(BIN)/python -m tests.mutants $(ARGS)

lint: .venv/installed-dev check-proto
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: .venv/installed-dev  ## after a change in proto/
	$(call generate,$(STUBS))

check-proto: .venv/installed-dev
	@fresh=$$(mktemp -d) && trap 'rm -rf $$fresh' EXIT && $(call generate,$$fresh) && \
	diff -r -x __init__.py -x __pycache__ $$fresh $(STUBS) && echo "$(STUBS) matches proto/"

bench: .venv/installed-dev  ## Muster and the Kubernetes control plane, side by side
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/installed-dev  ## muster schedule beside kube-scheduler, under faults, for 10 minutes or ARGS='--for 2m'
	$(BIN)/python -m tests.muster.kube.soak $(ARGS)

growth: .venv/installed-dev  ## whether ten times the input costs more than twelve times the CPU
	$(BIN)/python -m benchmarks.growth $(ARGS)

pins: .venv/installed-dev  ## after a change of dependencies; keeps the pins that still fit
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

generate = $(BIN)/python -m grpc_tools.protoc --proto_path=proto --python_out=$(1) \
	--plugin=$(BIN)/protoc-gen-mypy --mypy_out=quiet:$(1) proto/*.proto

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Muster into .venv; the first time takes a minute or two."
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Muster and its development tools into .venv; the first time takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
