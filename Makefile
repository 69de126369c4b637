PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
# The install is editable, so only a change to these needs another.
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard src/shipdet_engine/kernels/src/*)
# Tests check our calls against these versions' own bindings, which import without a GPU.
ifeq ($(shell uname -sm),Linux x86_64)
BINDINGS := $(addprefix $(VENV)/tensorrt-bindings/,10.3 10.13 11.4)
endif

.PHONY: demo test lint gpu-report

demo: $(VENV)/installed
	$(BIN)/shipdet-engine demo

test: $(VENV)/installed-$(EXTRAS) $(BINDINGS)
	$(BIN)/pytest

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-report:
	$(PYTHON) scripts/gpu_report.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/installed

$(VENV)/tensorrt-bindings/%: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ "tensorrt-cu12-bindings==$*.*"
