PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
HOT := --input-ring-count=1

.PHONY: demo test conformance gpu bench bench-python bench-triton bench-mojo bench-amd bench-loom bench-sass bench-scaling bench-upstream lint bytecode
.NOTPARALLEL:

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# An editable install has no bytecode of its own, and without it every command starts slowly.
bytecode: $(READY)
	@$(BIN)/python -m compileall -q src

demo: bytecode
	$(BIN)/treadle test examples/rows.py:softmax examples/products.py:matmul examples/attention.py:causal_attention
	$(BIN)/treadle bench $(HOT) examples/rows.py:softmax --shape R=1024,C=1000
	$(BIN)/treadle bench $(HOT) examples/products.py:matmul --shape M=1024,K=1024,N=1024
	$(BIN)/treadle test examples/*.loom
	$(BIN)/treadle bench $(HOT) examples/*.loom
	$(BIN)/treadle test --device=amdgpu examples/saxpy.loom

test: bytecode
	$(BIN)/pytest -q -n auto

conformance: bytecode
	$(BIN)/python -m pip install --quiet --editable '.[conformance]'
	$(BIN)/pytest -q -n auto -m conformance
	PYTHONPATH=tests $(BIN)/pytest -q -n auto -p wide_vectors tests/intent/cpu tests/cpu/test_safety.py tests/test_python_examples.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.bench: $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

bench: bench-python bench-triton bench-mojo bench-amd bench-loom bench-sass bench-scaling

bench-scaling: bytecode
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	$(BIN)/python -m benchmarks.scaling

bench-sass: bytecode
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	PYTHONPATH=tests $(BIN)/python -m benchmarks.sass
	PYTHONPATH=tests $(BIN)/python -m benchmarks.regalloc --arch sm_90 --time
	PYTHONPATH=tests $(BIN)/python -m benchmarks.intercept

bench-python: bytecode .venv/.bench
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.startup

bench-triton: bytecode .venv/.bench
	$(BIN)/python -m pip install --quiet --editable '.[triton]'
	$(BIN)/python -m benchmarks.triton_source

bench-mojo: bytecode
	$(BIN)/python -m pip install --quiet --editable '.[mojo]'
	$(BIN)/python -m benchmarks.mojo

bench-amd: bytecode
	$(BIN)/python -m benchmarks.assembler
	$(BIN)/python -m benchmarks.amd_compile
	$(BIN)/python -m benchmarks.emulator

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

# Needs a card, and installs nothing: see docs/hardware.md. For one part, add such as ARGS=sass.
gpu:
	@PYTHONPATH=src:tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m benchmarks.gpu $(ARGS)
