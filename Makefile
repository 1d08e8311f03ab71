# Each target installs the packages that it needs. CMake does the building; see README.md.

.PHONY: demo package wheel test test-all test-slow test-sanitizers test-fuzz test-python test-wheel \
        gpu-check test-gpu-check test-open-mpi-5 test-aarch64 soak bench bench-compare bench-python \
        docs charts lint format clean
.NOTPARALLEL:

JOBS ?= $(shell nproc)
CTEST = ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
# $(call build,FOLDER,CMAKE OPTIONS,TARGETS)
build = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING $(2) $(CMAKE_OPTIONS) && \
        cmake --build build/$(1) --parallel $(JOBS) $(addprefix --target ,$(3))

# FILE goes through the environment, so that the shell sees a file's name as plain text.
demo: export DEMO_FILE = $(value FILE)
demo:
	@tools/install-packages build
	$(call build,demo,-DBUILD_TESTING=OFF)
	build/demo/bin/pinpool demo $${DEMO_FILE:+-- "$$DEMO_FILE"}

package:
	@tools/install-packages build package
	$(call build,package,-DBUILD_TESTING=OFF -DPINPOOL_PACKAGE=ON,package)

test:
	@tools/install-packages build test
	$(call build,test)
	$(CTEST) build/test --label-exclude 'guest|slow'

test-all: test test-slow test-sanitizers test-fuzz test-python

test-slow:
	@tools/install-packages build test
	@tools/install-packages slow open-mpi
	$(call build,test)
	$(CTEST) build/test --label-regex 'guest|slow' --verbose
	$(MAKE) package
	tests/consumer/packaged.sh build/package

test-open-mpi-5:
	@tools/install-packages debian-13
	tools/run-in-debian-13 cmake -S . -B build/debian-13 -G Ninja --log-level=WARNING -DBUILD_TESTING=OFF \
	  -DCMAKE_BUILD_TYPE=None -DPINPOOL_OPEN_MPI_SOURCE=/usr/src/open-mpi $(CMAKE_OPTIONS)
	tools/run-in-debian-13 cmake --build build/debian-13 --parallel $(JOBS)
	tools/run-in-debian-13 BUILD_FOLDER=$(CURDIR)/build/debian-13 TESTED_COMMAND=$(CURDIR)/build/debian-13/bin/pinpool \
	  env --chdir=tests PYTHONPATH=cli python3 -B -m unittest --verbose $(patsubst tests/openmpi/%.py,openmpi.%,$(wildcard tests/openmpi/*_test.py))

# ThreadSanitizer cannot follow a fork of a process with threads, so it gets the tests without one.
# The redzones around pool blocks change sizes and bypass the fast paths, so they get a second run.
# Older sanitizers also cannot start where the kernel randomizes addresses widely.
# Clang instruments in less than half of GCC's time.
CLANG = -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=None
SANITIZED = $(CLANG) -DCMAKE_CXX_FLAGS='-O1 -g1'
test-sanitizers:
	@tools/install-packages build test clang
	$(call build,asan,$(SANITIZED) '-DPINPOOL_SANITIZE=address$(COMMA)undefined')
	PINPOOL_ASAN=off setarch -R $(CTEST) build/asan --label-exclude 'guest|slow'
	setarch -R $(CTEST) build/asan --tests-regex '^(Holds|Roots|Stores|SharedContainers|Channel|Ownership|Fork|RandomKills|PinnedPool.Realloc|example)'
	$(call build,tsan,$(SANITIZED) -DPINPOOL_SANITIZE=thread -DPINPOOL_CLI=OFF,pinpool_tests pinpool_monitor_host pinpool_collective_tests)
	setarch -R $(CTEST) build/tsan --tests-regex '^Threads|^Group.Threads|^Revocation|^Lifetimes.Listing|^CacheThreads|^ImportThreads|^Ways/Copies.*(Move|Killed)|^Importers|^HintThreads|^Checkpoint.(Threads|Waits)|^Caching|^Unpinning|^monitor_|Channel.Threads|^Stores.Threads|^Service.Threads|^ManyAtOnce.AWaitGives|^Contract|^Model|^CInterface\.(Each|AChannel)'
COMMA = ,

# Fixed addresses also make the runs repeatable, since libFuzzer learns from compared values.
FUZZED = $(CLANG) -DCMAKE_CXX_FLAGS='-O0 -g1' -DPINPOOL_SANITIZE=address,undefined -DPINPOOL_FUZZ=ON \
         -DBUILD_TESTING=OFF -DPINPOOL_CLI=OFF
test-fuzz:
	@tools/install-packages build clang
	$(call build,fuzz,$(FUZZED),tests/fuzz/all)
	setarch -R $(CTEST) build/fuzz

# The suites that need nothing that qemu-user lacks; see docs/internals/testing.md.
EMULATED = ArrayDescriptors ByAddress CacheIndex Channel Check Contract DeviceCopy \
           HintThreads Hints HoldModel Holds Model Options Ownership Roots SnapshotFormat Threads \
           Unreceived Window WindowCaching WindowOpening WindowShape
test-aarch64:
	@tools/install-packages build aarch64
	$(call build,aarch64,--toolchain $(CURDIR)/cmake/aarch64.cmake,pinpool_cli pinpool_tests)
	$(CTEST) build/aarch64 --tests-regex '^($(subst $() ,|,$(EMULATED)))\.'

PYTHON_ENV = $(CURDIR)/build/python
PYTHON = $(PYTHON_ENV)/bin/python -B
# With CMake's own compilers and a folder beside build/test, ccache has the library's objects already.
install_package = CC=$${CC:-cc} CXX=$${CXX:-c++} $(PYTHON) -m pip install --quiet --no-deps \
                  --root-user-action=ignore --no-build-isolation -Cbuild-dir=build/wheel \
                  $(addprefix -Ccmake.args=,$(CMAKE_OPTIONS)) .
test-python:
	@tools/install-packages build test python
	@tools/install-python $(PYTHON_ENV)
	$(call build,test,,python_peer cuda_stand_in pinpool_cli pinpool_malloc)
	$(install_package)
	$(PYTHON) -m pytest $(PYTEST_OPTIONS)

# The wheel of 3.12 has the stable ABI, and serves every later release.
WHEEL_PYTHONS = 3.10 3.11 3.12
wheel:
	@tools/install-packages build
	@tools/install-manylinux build/manylinux $(WHEEL_PYTHONS)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/build-wheels build/manylinux $(WHEEL_PYTHONS)

test-wheel: wheel
	for version in $(WHEEL_PYTHONS); do tests/wheel/installed.sh build/manylinux $$version || exit; done

GPU_CHECK = build/pinpool-gpu-check.tar.gz
gpu-check: WHEEL_PYTHONS = 3.12
gpu-check: wheel
	@tools/install-packages gpu-check
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/build-gpu-check build/manylinux $(GPU_CHECK)

test-gpu-check: gpu-check
	@tools/install-packages python
	@tools/install-python $(PYTHON_ENV)
	GPU_CHECK=$(GPU_CHECK) BARE_PYTHON=$(CURDIR)/build/manylinux/python-3.12/bin/python \
	  $(PYTHON) -m pytest tests/gpu_check $(PYTEST_OPTIONS)

soak:
	@tools/install-packages build test
	$(call build,test,,pinpool_soak)
	build/test/tests/soak/pinpool_soak $(SOAK_OPTIONS)

PEERS = $(CURDIR)/build/peers
report = $(PYTHON) bench/report.py build/results
bench: $(if $(BENCH_OPTIONS),,bench-python)
	@tools/install-packages build test bench bench-programs python
	@tools/install-python $(PYTHON_ENV)
	@tools/install-peers $(PEERS)
	$(call build,bench,-DCMAKE_INCLUDE_PATH=$(PEERS)/include -DCMAKE_LIBRARY_PATH=$(PEERS)/lib,pinpool_bench)
	build/bench/bench/pinpool_bench build/library.json $(BENCH_OPTIONS)
	$(report) build/library.json $(if $(BENCH_OPTIONS),,build/python.json)

# BASE is a commit.
bench-compare:
	@tools/install-packages build test
	rm -rf build/base-source && mkdir -p build/base-source
	git archive $(or $(BASE),$(error name a commit in BASE)) | tar --extract --touch -C build/base-source
	cmake -S build/base-source -B build/base -G Ninja --log-level=WARNING -DBUILD_TESTING=OFF
	cmake --build build/base --parallel $(JOBS) --target pinpool
	$(call build,test,,pinpool pinpool_compare)
	build/test/bench/pinpool_compare build/base/src/libpinpool.so build/test/src/libpinpool.so

bench-python:
	@tools/install-packages build python
	@tools/install-python $(PYTHON_ENV)
	$(install_package)
	$(PYTHON) bench/python/main.py build/python.json
	$(report) build/python.json

DOCS_ENV = build/docs-tools
DOCS_PYTHON = $(DOCS_ENV)/bin/python -B
# From scratch each time, since Sphinx checks the links only of pages that have changed.
docs:
	@tools/install-packages docs
	@tools/install-docs $(DOCS_ENV)
	rm -rf build/docs build/docs-work
	doxygen docs/site/Doxyfile
	$(DOCS_PYTHON) -m sphinx --quiet --fail-on-warning --conf-dir docs/site \
	  --doctree-dir build/docs-work/doctrees . build/docs
	$(DOCS_PYTHON) docs/site/charts.py --check
	$(DOCS_PYTHON) docs/site/check_comments.py build/docs-work/xml
	@echo "The site begins at build/docs/index.html"

charts:
	@tools/install-packages docs
	@tools/install-docs $(DOCS_ENV)
	$(DOCS_PYTHON) docs/site/charts.py

# clang-tidy reads each of the product's files by itself, since its analyzer passes over included
# ones. The tests come in batches, since most of their time would go into GoogleTest's headers; a
# few checks, such as that for unused declarations, then pass over them too.
APART = -DPINPOOL_UNITY=OFF -DPINPOOL_UNITY_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
lint:
	@tools/install-packages build test bench lint python
	@tools/install-python $(PYTHON_ENV)
	$(call build,test,,pinpool_bench)
	cmake -S . -B build/lint -G Ninja --log-level=WARNING $(APART) \
	  -DPINPOOL_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON_ENV)/bin/python
	tools/lint build/lint $(PYTHON_ENV)

format:
	@tools/install-packages lint
	git ls-files -z '*.c' '*.h' '*.cpp' '*.hpp' | xargs -0 clang-format-19 -i

clean:
	rm -rf build dist
