PYTHON ?= python3
BIN := .venv/bin
CORES ?= all

.PHONY: install histomicstk demo test lint

install: .venv/installed

.venv/installed: pyproject.toml envs/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint envs/constraints.txt --editable '.[dev]'
	touch $@

# For `stains: {method: macenko}`. Its declared dependencies need GDAL; the ones listed suffice.
histomicstk: install
	$(BIN)/pip install --no-deps --requirement envs/histomicstk.txt

demo: install
	$(BIN)/snakemake --cores $(CORES) --config 'samples=[]' --replace-workflow-config
	@echo "Open $(CURDIR)/results/demo/report.html"

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/mypy
