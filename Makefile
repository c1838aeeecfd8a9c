# Each target first installs what it needs and this machine lacks.
#
#   make run       build, then run one attention layer; ARGS='--help' goes to `seqweave run`
#   make test      build, then run the C++ and Python tests
#   make sanitize  run the C++ tests, for the CPU only, under ASan and UBSan;
#                  with SANITIZERS=thread, those of the runtime under ThreadSanitizer
#   make lint      check all code, or FILES='...'
#   make format    format all code, or FILES='...'

BUILD_DIR = build/release
JOBS = $(shell nproc)
# ON, OFF, or AUTO to build for GPUs where nvcc is found.
SEQWEAVE_CUDA ?= AUTO
SEQWEAVE_WERROR ?= OFF
# ON compiles each target as one file. OFF rebuilds less after an edit.
SEQWEAVE_UNITY ?= ON
# Further options for configuring.
CMAKE_OPTIONS =
SANITIZERS = address,undefined
comma = ,
SANITIZE_DIR = build/sanitize-$(subst $(comma),-,$(SANITIZERS))
# The other tests do not use the runtime, and ThreadSanitizer makes their arithmetic very slow.
SANITIZE_ONLY = $(if $(filter thread,$(SANITIZERS)),engine_tests)

# With relative paths in its keys, ccache serves every clone from one cache.
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_NOHASHDIR ?= 1

# Unlike -G, the variable is ignored by a directory that already has another generator.
CONFIGURE = $(if $(shell command -v ninja),CMAKE_GENERATOR=Ninja) cmake -S . --log-level=WARNING \
	-DSEQWEAVE_WERROR=$(SEQWEAVE_WERROR) -DSEQWEAVE_UNITY=$(SEQWEAVE_UNITY) $(CMAKE_OPTIONS)
CTEST = ctest --output-on-failure --no-tests=error --timeout 900

.PHONY: run build test sanitize lint format system-packages
.NOTPARALLEL:

run: build
	$(BUILD_DIR)/bin/seqweave run $(ARGS)

build: system-packages
	$(CONFIGURE) -B $(BUILD_DIR) -DSEQWEAVE_CUDA=$(SEQWEAVE_CUDA) \
		-DSEQWEAVE_TESTS=OFF -DSEQWEAVE_PYTHON=OFF
	cmake --build $(BUILD_DIR) --parallel $(JOBS)

# --verbose shows how many tests each binary ran and skipped.
test: system-packages
	scripts/setup-python test
	$(CONFIGURE) -B $(BUILD_DIR) -DSEQWEAVE_CUDA=$(SEQWEAVE_CUDA) \
		-DSEQWEAVE_TESTS=ON -DSEQWEAVE_PYTHON=ON -DPython_EXECUTABLE="$$(scripts/find-python)"
	cmake --build $(BUILD_DIR) --parallel $(JOBS)
	$(CTEST) --test-dir $(BUILD_DIR) --verbose
	PYTHONPATH="$(abspath $(BUILD_DIR))/python$${PYTHONPATH:+:$$PYTHONPATH}" \
		"$$(scripts/find-python)" -m pytest tests/python

# -Og with line tables alone compiles quickly, and still gives reports their source lines.
sanitize: system-packages
	$(CONFIGURE) -B $(SANITIZE_DIR) -DSEQWEAVE_CUDA=OFF -DSEQWEAVE_TESTS=ON \
		-DSEQWEAVE_SANITIZE=$(SANITIZERS) -DCMAKE_BUILD_TYPE=Debug \
		-DCMAKE_CXX_FLAGS_DEBUG='-Og -g1 -D_GLIBCXX_ASSERTIONS'
	cmake --build $(SANITIZE_DIR) --parallel $(JOBS) $(SANITIZE_ONLY:%=--target %)
	UBSAN_OPTIONS=print_stacktrace=1 $(CTEST) --test-dir $(SANITIZE_DIR) --parallel $(JOBS) \
		$(SANITIZE_ONLY:%=--tests-regex %)

lint: system-packages
	command -v ninja >/dev/null || scripts/setup-system ninja-build
	scripts/setup-python test lint
	scripts/lint $(FILES)

format:
	scripts/setup-python lint
	scripts/lint --format $(FILES)

system-packages:
	@scripts/setup-system
