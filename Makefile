PYTHON ?= python3
VENV ?= .venv
SEED ?= 0
BIN := $(VENV)/bin
TORCH := torch==2.13.0
# Naming torch makes pip keep a build of that version that is installed, such as a CPU build.
INSTALL := $(BIN)/python -m pip install -c constraints.txt $(TORCH)
# Where to get torch's CPU build on a machine with no GPU. If empty, pip takes its usual build.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

KERNELS := setup.py $(wildcard rlkit/kernels/c/*)

.PHONY: demo test lint docs

demo: $(VENV)/.base-installed
	PYTHONPATH=examples/bakery $(BIN)/rlkit train --config examples/bakery/evolve.toml --seed $(SEED) \
		--out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: lint
	$(BIN)/python -m compileall -q rlkit
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs-installed
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' || \
		{ echo "rlkit needs Python 3.11 to 3.14. Name one: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.torch-chosen: | $(BIN)/python
	sh tools/cpu_torch.sh $(BIN)/python $(TORCH) "$(TORCH_CPU_INDEX)" \
		$(if $(filter file,$(origin TORCH_CPU_INDEX)),,chosen)
	touch $@

$(VENV)/.base-installed: pyproject.toml constraints.txt $(KERNELS) | $(VENV)/.torch-chosen
	$(INSTALL) -e .
	touch $@

$(VENV)/.docs-installed: pyproject.toml constraints.txt $(KERNELS) | $(VENV)/.torch-chosen
	$(INSTALL) -e ".[docs]"
	touch $@ $(VENV)/.base-installed

$(VENV)/.dev-installed: pyproject.toml constraints.txt $(KERNELS) | $(VENV)/.torch-chosen
	$(INSTALL) -e ".[all,dev,docs]"
	touch $@ $(VENV)/.base-installed $(VENV)/.docs-installed
