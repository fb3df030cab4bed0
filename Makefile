# Each target first installs what it needs and builds what has changed.

BUILD := build/dev
WARNINGS_AS_ERRORS ?= OFF
PLAIN_POSIX ?= OFF
RUN_PYTHON := PYTHONPATH=$(BUILD)/python .venv/bin/python
TREADLE := $(BUILD)/bin/treadle
SOURCE_FOLDERS := $(wildcard include src ort cli python testing plugins fuzz tests bench examples)
CXX_FILES = $(shell find $(SOURCE_FOLDERS) -name '*.h' -o -name '*.cc' -o -name '*.cu')

export ORT_DISABLE_TELEMETRY := 1

.NOTPARALLEL:
.PHONY: posix bench-serving serve_clients stress sanitize fuzz aarch64 fixtures build configure demo test lint format bench scaling precision zoo docs clean wheel clients torch ray packages gpu-check

build: configure
	cmake --build $(BUILD) --target treadle_cli treadle_python

configure:
	@scripts/setup build
	@cmake --preset dev --log-level=WARNING -DCMAKE_COMPILE_WARNING_AS_ERROR=$(WARNINGS_AS_ERRORS) \
	  -DTREADLE_PLAIN_POSIX=$(PLAIN_POSIX) >/dev/null

# `make demo MODEL=your.onnx` runs any model on made-up inputs; ARGS="--dim batch=4" adds options to the run.
demo: build
ifdef MODEL
	$(TREADLE) compile "$(MODEL)" -o build/demo.trdl
	$(TREADLE) run build/demo.trdl $(ARGS)
else
	$(TREADLE) compile examples/shapes/shapes.onnx --range batch=1..64 -o build/demo.trdl
	$(RUN_PYTHON) examples/shapes/predict.py build/demo.trdl
endif

test: configure
	@scripts/setup test
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure
	$(RUN_PYTHON) -m pytest --quiet --numprocesses=auto --maxprocesses=4 $(ARGS)

# clang-tidy needs the generated header, and reads each folder as the one unit that it is compiled as.
lint: configure
	@scripts/setup test lint
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	.venv/bin/ruff format --check --quiet
	.venv/bin/ruff check --quiet
	.venv/bin/mypy
	cmake --build $(BUILD) --target treadle
	run-clang-tidy-19 -quiet -p $(BUILD) -extra-arg=-w '^(?!.*nanobind)'

format:
	@scripts/setup lint
	@clang-format-19 -i $(CXX_FILES)
	.venv/bin/ruff check --quiet --fix --select I
	.venv/bin/ruff format --quiet

# `make bench ARGS="minilm startup"` runs only those; ARGS=--help lists them.
bench: build
	@scripts/setup test bench
	cmake --build $(BUILD) --target treadle_machine_limits treadle_kernel_bench
	$(RUN_PYTHON) -m bench $(ARGS)

# `make scaling ARGS="measured yolov8n"` runs another part, on some models; ARGS=--help lists them.
scaling: build
	@scripts/setup test bench
	cmake --build $(BUILD) --target treadle_scaling_simulator
	$(RUN_PYTHON) -m bench.scaling $(ARGS)

# `make precision ARGS=minilm` measures speed against error on some models; ARGS=--help lists them.
precision: build
	@scripts/setup test bench
	$(RUN_PYTHON) -m bench.precision $(ARGS)

bench-serving: build
	@scripts/setup test
	$(RUN_PYTHON) -m bench.serving $(ARGS)

zoo: build
	@scripts/setup test
	$(RUN_PYTHON) -m zoo $(ARGS)

.PHONY: posix genai
genai: build
	@scripts/setup test
	$(RUN_PYTHON) -m pytest --quiet tests/python/integration/genai $(ARGS)

# The long forms of the tests of load, faults, limits and growth. They take 12 GB of memory and 6 GB of disk.
stress: configure
	@scripts/setup test
	cmake --build $(BUILD)
	TREADLE_STRESS=1 $(BUILD)/bin/treadle_tests --gtest_filter='Load.*:AllocationFailure.*'
	TREADLE_STRESS=1 $(RUN_PYTHON) -m pytest --quiet --capture=no tests/python/reliability

# Only the platform layer is compiled again, and the next `make` changes it back.
posix:
	$(MAKE) test PLAIN_POSIX=ON

sanitize:
	@scripts/setup build test sanitize
	scripts/sanitize $(ARGS)

# `make fuzz MINUTES=1 ARGS="onnx npy"` runs only those, for a minute each.
fuzz: build
	@scripts/setup test sanitize fuzz
	fuzz/run $(or $(MINUTES),15) $(ARGS)

aarch64:
	@scripts/setup build aarch64
	scripts/aarch64

fixtures: build
	@scripts/setup test
	PYTHONPATH=$(BUILD)/python:tests/python .venv/bin/python tests/python/compatibility/add_fixtures.py

wheel:
	@scripts/setup wheel
	scripts/wheel

# Each installs pinned packages into an environment of its own, and runs the folder of its name in tests/python/integration.
clients torch ray packages: build
	PYTHONPATH=$(abspath $(BUILD)/python):$(CURDIR) .venv/bin/python tests/python/integration/run.py $@ $(ARGS)

packages: wheel

# The server's clients pin other versions than the drop-in's do.
clients: serve_clients
serve_clients: build
	@scripts/setup test
	PYTHONPATH=$(abspath $(BUILD)/python):$(CURDIR) .venv/bin/python tests/python/integration/run.py $@

# `make gpu-check ARGS=python3.12` packs it for a GPU machine with that version of Python.
gpu-check: configure
	cmake --build $(BUILD) --target treadle_cli treadle_cuda treadle_cuda_tests
	scripts/gpu-check $(ARGS)

docs: build
	@scripts/setup test
	$(TREADLE) ops --markdown > docs/operators.md
	$(RUN_PYTHON) scripts/write_reference.py > $(BUILD)/reference.md
	mv $(BUILD)/reference.md docs/

clean:
	rm -rf build
