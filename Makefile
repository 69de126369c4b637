PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
# The install is editable, so only a change to these needs another.
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard src/shipdet_engine/kernels/src/*.*)
# Tests check our calls against these versions' own bindings, which import without a GPU.
ifeq ($(shell uname -sm),Linux x86_64)
BINDINGS := $(addprefix $(VENV)/tensorrt-bindings/,10.3 10.13 11.4)
endif

.PHONY: demo bench test lint gpu-report check-jetson-install test-aarch64

demo: $(VENV)/installed
	$(BIN)/shipdet-engine demo

bench: $(VENV)/installed-bench
	$(BIN)/shipdet-engine bench --sample 4

test: $(VENV)/installed-$(EXTRAS) $(BINDINGS) $(VENV)/installed-metrics
	$(BIN)/pytest

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gpu-report:
	$(PYTHON) scripts/gpu_report.py

check-jetson-install:
	scripts/check_jetson_install.sh $(PYTHON)

test-aarch64:
	scripts/test_aarch64.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/installed

# The independent check of `eval`. It asks for NumPy 1, which it does not need and CuPy refuses.
$(VENV)/installed-metrics: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps pyirstdmetrics==1.0.2
	touch $@

$(VENV)/tensorrt-bindings/%: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ "tensorrt-cu12-bindings==$*.*"
