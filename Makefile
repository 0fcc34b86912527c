# Each target installs what it needs: Debian packages, and a virtual environment in .venv.

export PATH := $(CURDIR)/.venv/bin:$(PATH)
CXX_FILES = $(shell find bench bindings examples include python src tests -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.java')
PYTEST = OMP_NUM_THREADS=1 pytest -n 2 --dist loadfile --no-loadscope-reorder
# All the code passed clang-tidy at this commit, so `make lint` looks only at what has changed since.
TIDIED = 7b628ba
JAVASCRIPT = micromamba run --prefix $(CURDIR)/build/javascript
CONFORMANCE = OMP_NUM_THREADS=1 PYTHONPATH=tests python -m conformance

.PHONY: aarch64 web port-slices ports architectures build demo check test test-all test-cpp test-python conformance verdicts zoo fuzz lint format bench figures gpu-bundle operators wheel
.NOTPARALLEL:

build: .venv/installed
	cmake --preset develop --log-level=WARNING
	cmake --build --preset develop

# It builds in the same folder as `build`, which later adds the rest.
demo: .venv/demo-installed
	cmake --preset demo --log-level=WARNING
	cmake --build --preset demo
	python examples/classify_image.py

check: build
	OMP_NUM_THREADS=1 python tools/check.py $(if $(BASE),--base $(BASE)) $(if $(BUDGET),--budget $(BUDGET))

test: lint test-cpp test-python

test-all: test conformance ports build/mesa/installed
	python -m tools.tidy build/develop
	$(CONFORMANCE) --runtime vulkan
	$(PYTEST) -m sweep

test-cpp: .venv/installed
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize --target rushlight_tests rushlight_fuzz thread_pool_races
	ctest --preset sanitize --parallel 2

aarch64: .venv/installed
	cmake --preset aarch64 --log-level=WARNING -DRUSHLIGHT_TESTS=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
	  -DCMAKE_PROJECT_rushlight_INCLUDE=$(CURDIR)/tools/precompile.cmake
	cmake --build --preset aarch64

web: .venv/installed build/emscripten/installed build/sources/installed
	cmake --preset web --log-level=WARNING
	cmake --build --preset web

# The library for Windows, and the code that only Apple's systems have. It lints what no other build compiles.
port-slices: web
	echo windows macos | xargs -n 1 -P 2 cmake --log-level=WARNING --preset
	cmake --build --preset windows --target c_driver c_task_driver rushlight_process
	cmake --build --preset macos --target rushlight_os rushlight_process
	python -m tools.tidy build/windows src/*/windows/*.cpp
	python -m tools.tidy build/macos src/os/apple/*.cpp
	python -m tools.tidy build/web src/os/web/*.cpp src/kernels/microkernels/table.cpp bindings/js/layout.c

ports: port-slices
	cmake --preset linux --log-level=WARNING
	for port in linux macos windows; do cmake --build --preset $$port || exit; done
	python tools/pack.py

test-python: build aarch64 port-slices build/qemu/installed test-cpp $(if $(filter 1,$(QNN)),.venv/qnn-installed)
	$(PYTEST)

conformance: build
	$(CONFORMANCE) $(OPS)

verdicts: build
	$(CONFORMANCE) --record $(OPS)

architectures: build
	OMP_NUM_THREADS=1 PYTHONPATH=tests python -m architectures

zoo: build
	pytest -m '' tests/zoo

fuzz: build test-cpp
	OMP_NUM_THREADS=1 pytest -n 2 -m sweep tests/fuzz

lint: build build/javascript/installed
	@clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	mypy
	$(JAVASCRIPT) biome ci --error-on-warnings
	$(JAVASCRIPT) tsc --noEmit --allowJs --checkJs --target es2022 src/debug/page.js src/serve/web/page.js
	$(JAVASCRIPT) tsc
	$(JAVASCRIPT) actionlint
	python -m tools.tidy build/develop --since $(TIDIED)

format: .venv/installed build/javascript/installed
	@clang-format -i $(CXX_FILES)
	ruff check --fix-only
	ruff format
	$(JAVASCRIPT) biome format --write

bench: build build/bench/litert-torch/installed
	python -m bench

figures: build build/bench/litert-torch/installed ports $(if $(filter 1,$(QNN)),.venv/qnn-installed)
	bench/figures.sh

gpu-bundle: build .venv/peers-installed
	PYTHONPATH=$(CURDIR):$(CURDIR)/tests python -m gpu_bundle

# auditwheel copies in the libraries that a machine without Debian's packages lacks.
wheel: .venv/installed
	UV_SYSTEM_CERTS=1 uv build --clear --python .venv/bin/python --out-dir build/wheel
	auditwheel repair --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

operators: build
	python tools/list_operators.py > docs/operators.md.new
	mv docs/operators.md.new docs/operators.md

.venv/demo-installed: tools/setup.sh pyproject.toml
	tools/setup.sh demo
	touch $@

.venv/installed: tools/setup.sh pyproject.toml
	tools/setup.sh
	touch $@

# Debian's qemu lacks SME2.
build/qemu/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge qemu-execve-aarch64=10.2.2
	touch $@

# Debian's lavapipe lacks cooperative matrices.
build/mesa/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge mesa-lavapipe=26 vulkan-validation-layers
	touch $@

build/javascript/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge actionlint=1.7 biome=2.4.10 typescript=5.9.3
	touch $@

# Emscripten's own Binaryen is too old for it.
build/emscripten/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge emscripten=4.0.9 nodejs=26
	micromamba create --quiet --yes --prefix $(CURDIR)/build/binaryen --channel conda-forge binaryen=121
	touch $@

build/sources/installed: tools/sources.sh
	tools/sources.sh
	touch $@

# Installing Qualcomm's libraries accepts their licence, so it takes QNN=1.
.venv/qnn-installed: .venv/installed
	UV_SYSTEM_CERTS=1 uv pip install --quiet --python .venv/bin/python --group dev --group qnn
	touch $@

.venv/peers-installed: .venv/installed
	UV_SYSTEM_CERTS=1 uv pip install --quiet --python .venv/bin/python --compile-bytecode --group dev --group peers
	touch $@

# LiteRT's converter wants an older PyTorch, so it gets an environment of its own.
build/bench/litert-torch/installed: export UV_SYSTEM_CERTS = 1
build/bench/litert-torch/installed: .venv/peers-installed
	uv venv --quiet --clear --python .venv/bin/python $(@D)
	uv pip install --quiet --no-config --python $(@D)/bin/python --compile-bytecode litert-torch==0.10.0
	touch $@
