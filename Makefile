# Each target makes the virtual environment that it needs, except gpu-check.
PYTHON ?= python3

# CUDA 13 needs a driver that supports it, and a card no older than Turing.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
OLDEST_CARD := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
                 | tr -d . | sort -n | head -n 1)
CUDA ?= $(if $(DRIVER_CUDA),$(shell [ "$(DRIVER_CUDA)" -ge 13 ] && [ "$(OLDEST_CARD)" -ge 75 ] \
          && echo cuda13 || echo cuda12))

comma := ,
with_cuda = $(if $(CUDA),$(comma)$(CUDA))
# cuda-checks brings CuPy for CUDA 12, which cannot share an environment with CuPy for CUDA 13.
with_checks = $(if $(filter cuda13,$(CUDA)),,$(comma)cuda-checks)
SOURCES := $(shell find oxicuda_py kernels -name '*.py' -o -name '*.cu*')

define install
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(1)
	touch $@
endef

.PHONY: demo test test-floors lint docs reference bench gpu-env gpu-check

demo: .venv-demo/installed
	.venv-demo/bin/oxicuda demo $(if $(FILE),"$$FILE")

test: .venv-test/installed
test-floors: .venv-floors/installed
test test-floors:
	$(<D)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build --strict

# Renews the pages of the manual that come from the docstrings and the command.
reference: .venv-test/installed
	.venv-test/bin/python -m docs.generate

# The pages are written even when a target is missed, and make then fails.
bench: .venv-bench/installed
	.venv-bench/bin/python -m pytest bench $(ARGS); status=$$?; \
	.venv-bench/bin/python -m bench.report && exit $$status

gpu-env: .venv-test/installed

# A machine with a GPU often has no network, so this takes the packages that are there.
gpu-check:
	$(if $(wildcard .venv-test/installed),.venv-test/bin/python,$(PYTHON)) -m bench.gpu_check $(ARGS)

.venv-demo/installed: pyproject.toml $(SOURCES)
	$(call install,".[plot$(with_cuda)]")

.venv-test/installed: pyproject.toml
	$(call install,--editable ".[test$(comma)lint$(with_checks)$(with_cuda)]")

.venv-docs/installed: pyproject.toml
	$(call install,--editable ".[docs]")

.venv-floors/installed: pyproject.toml tests/floors.py
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python tests/floors.py > $(@D)/floors.txt
	$(call install,--editable ".[test]" --constraint $(@D)/floors.txt)

.venv-bench/installed: pyproject.toml bench/requirements.txt
	$(call install,--editable ".[test]" --requirement bench/requirements.txt)
