# Wheels, and the checks on other compilers and systems. docs/install.md lists the programs that each needs.
.PHONY: wheel test-wheel build-clang test-clang test-arm test-windows

PLATFORMS := $(abspath build/platforms)
need = @for program in $(1); do command -v $$program > /dev/null || \
    { echo "This needs $$program. See docs/install.md." >&2; exit 1; }; done

$(VENV)/.platforms: | $(VENV)/.user
	$(BIN)/pip install --quiet auditwheel patchelf uv pandas pytest pytest-timeout
	touch $@

# A wheel for the Python of $(VENV). From 3.12 on, it also serves all later ones.
wheel: $(VENV)/.platforms
	rm -rf $(PLATFORMS)/wheel
	$(BIN)/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir $(PLATFORMS)/wheel .
	$(BIN)/auditwheel repair --wheel-dir dist $(PLATFORMS)/wheel/*.whl

# Installs from dist/ into a new venv of $(PYTHON), and runs the README's job, with only that venv on the path.
CLEAN := $(PLATFORMS)/clean
test-wheel:
	$(PYTHON) -m venv --clear $(CLEAN)
	PATH=$(CLEAN)/bin pip install --quiet --only-binary :all: --no-index --no-deps --find-links dist aranya
	PATH=$(CLEAN)/bin pip install --quiet --only-binary :all: 'aranya[plot]' pandas
	env -i PATH=$(CLEAN)/bin python tests/platforms/readme_job.py

# Each platform has a folder with its build, its copy of the package (site), and its Python and packages if foreign.
CLANG ?= clang++
CLANG_FLAGS ?= -stdlib=libc++
CMAKE_clang = -DCMAKE_CXX_COMPILER=$(CLANG) -DCMAKE_CXX_FLAGS="$(CLANG_FLAGS)"
CMAKE_clang-unoptimised = $(CMAKE_clang) -DCMAKE_CXX_FLAGS_RELEASE=-O0
CMAKE_arm = --toolchain $(abspath platforms/arm.cmake)
CMAKE_windows = --toolchain $(abspath platforms/windows.cmake)
NEEDS_clang = $(CLANG)
NEEDS_clang-unoptimised = $(CLANG)
NEEDS_arm = aarch64-linux-gnu-g++

$(PLATFORMS)/%/.built: $(SOURCES) $(wildcard platforms/*.cmake) | $(VENV)/.tools
	$(call need,$(NEEDS_$*))
	$(BIN)/cmake -S . -B $(@D)/cmake -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DARANYA_WERROR=ON \
	    -DPython_EXECUTABLE=$(abspath $(BIN))/python -Dnanobind_DIR=$$($(BIN)/python -m nanobind --cmake_dir) $(CMAKE_$*)
	$(BIN)/cmake --build $(@D)/cmake
	rm -rf $(@D)/site && mkdir $(@D)/site && cp -Rp src/aranya $(@D)/site
	rm -rf $(@D)/site/aranya/_core.*so $(@D)/site/aranya/cuda/source
	$(BIN)/cmake --install $(@D)/cmake --prefix $(@D)/site > /dev/null
	touch $@

$(PLATFORMS)/arm/.built: | $(PLATFORMS)/arm/.python
$(PLATFORMS)/windows/.built: | $(PLATFORMS)/windows/.python $(PLATFORMS)/windows/compiler

CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge
CONDA_arm := linux-aarch64
CONDA_windows := win-64
WHEELS_arm := aarch64-manylinux_2_28
WHEELS_windows := x86_64-pc-windows-msvc

# The same versions of Python and of each package as in $(VENV), so that only the platform differs.
.PRECIOUS: $(PLATFORMS)/%/.python
$(PLATFORMS)/%/.python: | $(VENV)/.platforms
	$(call need,micromamba)
	rm -rf $(@D)/python $(@D)/packages
	$(CONDA_CREATE) --prefix $(@D)/python --platform $(CONDA_$*) \
	    python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')
	$(BIN)/pip list --format freeze > $(@D)/versions.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-platform $(WHEELS_$*) --only-binary :all: \
	    --compile-bytecode --target $(@D)/packages -c $(@D)/versions.txt -r pyproject.toml pandas pytest pytest-timeout
	touch $@

$(PLATFORMS)/windows/compiler:
	$(call need,micromamba)
	$(CONDA_CREATE) --prefix $@ gxx_impl_win-64

PYTHON_clang = PYTHONPATH=$(PLATFORMS)/clang/site $(BIN)/python
PYTHON_arm = PYTHONPATH=$(PLATFORMS)/arm/site:$(PLATFORMS)/arm/packages qemu-aarch64 -cpu neoverse-n1 \
    -L $$(dirname $$(aarch64-linux-gnu-g++ -print-file-name=libc.so.6))/.. $(PLATFORMS)/arm/python/bin/python
# Wine's own C runtime lacks functions that NumPy calls, so Microsoft's, which comes with this Python, is used.
PYTHON_windows = PYTHONPATH="Z:$(PLATFORMS)/windows/site;Z:$(PLATFORMS)/windows/packages" WINEDEBUG=-all \
    WINEPREFIX=$(PLATFORMS)/windows/wine WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=" \
    wine $(PLATFORMS)/windows/python/python.exe
RUNNER_arm := qemu-aarch64
RUNNER_windows := wine

$(PLATFORMS)/fingerprints.txt: $(VENV)/.user tests/platforms/fingerprints.py | $(VENV)/.platforms
	mkdir -p $(@D) && $(BIN)/python tests/platforms/fingerprints.py $@

build-clang: $(PLATFORMS)/clang-unoptimised/.built

# The engine's tests, and then many models, which must have the same bits as those of the native build.
test-clang test-arm test-windows: test-%: $(PLATFORMS)/%/.built $(PLATFORMS)/fingerprints.txt
	$(call need,$(RUNNER_$*))
	$(PYTHON_$*) -m pytest -q $(or $(TESTS),tests/engine tests/platforms)
	$(PYTHON_$*) tests/platforms/fingerprints.py build/platforms/$*/fingerprints.txt
	diff $(PLATFORMS)/fingerprints.txt $(PLATFORMS)/$*/fingerprints.txt
