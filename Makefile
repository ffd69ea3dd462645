PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every file of torch and its kin takes longer than all the rest of an install.
# So Python must keep the files that it compiles on import, or each process compiles them again.
INSTALL := $(BIN)/python -m pip install --no-compile
unexport PYTHONDONTWRITEBYTECODE
EXTRAS := cpu,workstation,video,heic,parquet,hf,demo,dev
COMMA := ,
TEST := pytest --numprocesses auto --maxprocesses 4 --dist worksteal
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint floors platforms gpu-check benchmarks-tiny install clean

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py build/demo

test: $(VENV)/.dev
	$(BIN)/python -m $(TEST)

platforms: $(VENV)/.dev
	bash .ci/platforms build/platforms all
	DEMUR_TEST_PLATFORMS=$(CURDIR)/build/platforms $(BIN)/python -m pytest --numprocesses auto tests/platforms

# In an environment of its own, since the wheels of the `cpu` and the `gpu` extra overwrite each
# other. Without an NVIDIA GPU: make gpu-check GPU_EXTRAS=cpu,webgpu
GPU_EXTRAS ?= gpu,webgpu
GPU_VENV ?= build/$(subst $(COMMA),-,$(GPU_EXTRAS))
gpu-check: | $(GPU_VENV)/bin/demur
	$(GPU_VENV)/bin/python examples/gpu_check.py

$(GPU_VENV)/bin/demur:
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --no-compile -e ".[$(GPU_EXTRAS),workstation,video,demo]"

# The tests at the lowest version of everything that pyproject.toml names. A workstation needs a
# newer ONNX Runtime than a device, which an extra cannot say without choosing between its wheels.
floors:
	$(PYTHON) -m venv --clear build/floors
	build/floors/bin/python -m pip install uv
	build/floors/bin/uv pip install --python build/floors --resolution lowest-direct \
	  --only-binary :all: "onnxruntime>=1.22" -r pyproject.toml --extra $(subst $(COMMA), --extra ,$(EXTRAS))
	build/floors/bin/uv pip install --python build/floors --no-deps -e .
	build/floors/bin/python -m $(TEST)

benchmarks-tiny: $(VENV)/.benchmarks
	$(BIN)/python -m pytest -m benchmarks tests/benchmarks

# mypy reads the benchmarks too.
lint: $(VENV)/.benchmarks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(VENV)/.benchmarks

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".[cpu,workstation,video,demo]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".[$(EXTRAS)]"
	touch $(VENV)/.demo $@

$(VENV)/.benchmarks: benchmarks/requirements.txt $(VENV)/.dev
	$(INSTALL) -r benchmarks/requirements.txt
	$(INSTALL) --no-deps imagecorruptions-imaug alibi-detect
	touch $@
