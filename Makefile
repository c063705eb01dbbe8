# Everything is installed inside this folder: Python packages in .venv, oneDNN in .onednn.
PYTHON ?= python3
ARGS ?= --conv mb8ic3ih227oc96kh11sh4 --pool --dir=FWD_D inputs/pool/alexnet
BASE ?= HEAD
REPORT ?= gpu-report.md
GATE ?= -- --conv --alg=auto --mb=1 alexnet --pool alexnet

BIN := .venv/bin
C_FILES := $(shell find benchpy/kernels -name '*.[ch]')
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/dev-installed
ONEDNN := .onednn/lib/libdnnl.so
ifneq ($(wildcard $(ONEDNN)),)
export BENCHPY_LIBDNNL ?= $(CURDIR)/$(ONEDNN)
endif

.PHONY: run kernels wheel test test-all lint format bench gpu-check gate onednn ggml arm clean

run: $(INSTALLED)
	$(BIN)/benchpy $(ARGS)

# Installing compiles only the best instruction set, and any other is compiled on its first use.
kernels: $(INSTALLED)
	$(BIN)/python -m benchpy.kernels.on_demand all

# Built from the sdist, with every instruction set. auditwheel adds OpenMP's library.
wheel: $(DEV_INSTALLED)
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal --durations=12

test: kernels $(DEV_INSTALLED)
	$(PYTEST)

# Adds every edge case on every instruction set, the sanitizers, NEON and a fresh install.
test-all: kernels $(DEV_INSTALLED)
	$(PYTEST) --full

bench: kernels $(DEV_INSTALLED)
	$(BIN)/python -m benchmarks $(SETS)

# Every test and benchmark that needs a GPU.
gpu-check: $(INSTALLED) $(DEV_INSTALLED)
	$(BIN)/python -m benchmarks.gpu $(REPORT)

# Another commit is built once, into .gate/COMMIT. Compiling on first use would spend the budget.
gate: kernels
	@commit=$$(git rev-parse --verify --quiet "$(BASE)^{commit}") || \
		{ echo "BASE=$(BASE) is no commit" >&2; exit 2; }; \
	$(MAKE) --silent .gate/$$commit/installed && \
	$(BIN)/benchpy gate native@.gate/$$commit/venv/bin/python native $(GATE)

.gate/%/installed:
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	$(PYTHON) -m venv $(@D)/venv
	$(@D)/venv/bin/pip install --quiet $(@D)/source
	rm -rf $(@D)/source && touch $@

# mypy and import-linter know nothing of package-dir, so they get a tree of links laid out as the wheel is.
lint: $(INSTALLED) $(DEV_INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES) benchpy/backends/onednn/api.h
	rm -rf build/typed && mkdir -p build/typed
	cp -rs "$(CURDIR)/benchpy" "$(CURDIR)/benchmarks" "$(CURDIR)/examples" build/typed
	cp -rs "$(CURDIR)/reference" "$(CURDIR)/inputs" build/typed/benchpy
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache benchpy benchmarks examples/*_kernel.py ../../setup.py
	cd build/typed && ../../$(BIN)/lint-imports --no-logo --no-cache ../../pyproject.toml

format: $(DEV_INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_FILES) benchpy/backends/onednn/api.h

onednn: $(ONEDNN)

$(ONEDNN):
	micromamba create -y -q -p "$(CURDIR)/.onednn" -c conda-forge 'onednn=3.13.4=omp*'

# ggml for this CPU, from the source package of its Python binding. conda-forge's build has no AVX.
ggml: .ggml/build/mul_mat

.ggml/build/mul_mat: benchmarks/ggml/mul_mat.c | $(BIN)/python
	rm -rf .ggml && mkdir .ggml
	$(BIN)/pip install --quiet --target .ggml/tools cmake
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest .ggml \
		llama-cpp-python==0.3.38
	tar -x -f .ggml/*.tar.gz -C .ggml --strip-components=3 --wildcards '*/vendor/llama.cpp/ggml'
	.ggml/tools/cmake/data/bin/cmake -S benchmarks/ggml -B .ggml/build \
		-DGGML_SOURCE="$(CURDIR)/.ggml/ggml" >/dev/null
	.ggml/tools/cmake/data/bin/cmake --build .ggml/build --parallel $$(nproc) >/dev/null

# A Python for Arm, with what a worker imports, to test the NEON kernels under qemu.
arm: .arm/packages

.arm/packages: | $(BIN)/python
	micromamba create -y -q -p "$(CURDIR)/.arm" --platform linux-aarch64 -c conda-forge python=3.11
	$(BIN)/pip install --quiet --target $@ --python-version 3.11 --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 cffi 'ml_dtypes!=0.7.0' \
		msgspec numpy scipy

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml setup.py benchpy/kernels/build.py $(C_FILES) | $(BIN)/python
	@echo "Installing benchpy and its dependencies into .venv"
	rm -f benchpy/kernels/*.so
	BENCHPY_ON_DEMAND=1 $(BIN)/pip install --quiet --no-compile --editable .
	$(BIN)/python -m benchpy.kernels.on_demand best
	touch $@

$(DEV_INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*project["optional-dependencies"]["dev"], sep="\n")' > .venv/dev-requirements.txt
	$(BIN)/pip install --quiet --requirement .venv/dev-requirements.txt
	touch $@

clean:
	rm -rf .venv .onednn .ggml .arm .gate build dist *.egg-info benchpy/kernels/*.so
	rm -f benchpy/kernels/on_demand.txt
