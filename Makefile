PYTHON ?= python3
BIN := .venv/bin
CORES ?= all

.PHONY: install histomicstk demo quick test lint

# TORCH=cpu, cu126, cu130, rocm7.2 or pypi overrides the build that suits this machine.
install: .venv/installed
ifdef TORCH
	$(BIN)/python envs/install_torch.py
endif

.venv/installed: pyproject.toml envs/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python envs/install_torch.py
	$(BIN)/pip install --constraint envs/constraints.txt --editable '.[dev]'
	touch $@

# For `stains: {method: macenko}`. Its declared dependencies need GDAL; the ones listed suffice.
histomicstk: install
	$(BIN)/pip install --no-deps --requirement envs/histomicstk.txt

demo: install
	$(BIN)/snakemake --cores $(CORES) --config 'samples=[]' --replace-workflow-config
	@echo "Open $(CURDIR)/results/demo/report.html"

quick: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/mypy
