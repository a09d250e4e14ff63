PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test conformance gpu bench bench-upstream bench-loom lint bytecode

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# An editable install has no bytecode of its own, and without it every command starts slowly.
bytecode: $(READY)
	@$(BIN)/python -m compileall -q src

demo: bytecode
	$(BIN)/treadle test examples/*.loom
	$(BIN)/treadle bench --measure=dispatch_complete --input-ring-count=1 examples/*.loom

test: bytecode
	$(BIN)/pytest -q -n auto

conformance: bytecode
	$(BIN)/python -m pip install --quiet --editable '.[conformance]'
	$(BIN)/pytest -q -n auto -m conformance

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.bench: $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

bench: bytecode .venv/.bench
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.assembler
	$(BIN)/python -m benchmarks.amd_compile

bench-upstream: bytecode .venv/.bench build/intentdsl/.ready
	$(BIN)/python -m benchmarks --upstream

bench-loom: bytecode .venv/.bench build/pocl/bin/python
	$(BIN)/python -m benchmarks.loom

# max-core pins the one Mojo compiler that this intentdsl works with.
build/intentdsl/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet intentdsl==0.1.dev4 max-core==26.7.0 torch==2.13.0 numpy ml-dtypes
	touch $@

build/pocl/bin/python:
	@command -v micromamba >/dev/null || { echo 'make bench-loom needs micromamba, to install PoCL' >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/build/pocl --channel conda-forge python=3.11 pocl-cpu pyopencl

gpu:
	@echo 'make gpu: Treadle has no GPU device, so there is nothing to run on one' >&2; exit 1
