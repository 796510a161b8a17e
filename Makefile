PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo tune install test test-slow lint format reference cluster-start cluster-stop

demo: .venv/.workflow
	@.venv/bin/snakemake --config recipes=recipes/quickstart
	@echo "$(CURDIR)/results/PERF_REPORT.html"

tune: .venv/.workflow
	@.venv/bin/snakemake --config recipes=examples/tuning.yaml

install: .venv/.workflow

# Most tests wait for a job, so there are more workers than a small machine has cores.
test: .venv/.dev
	.venv/bin/pytest -n 4 --dist worksteal

# First run envs/install-slow-test-programs.sh.
test-slow: .venv/.dev
	.venv/bin/pytest -m slow

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/snakefmt --check Snakefile rules
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/snakemake --lint

format: .venv/.dev
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .
	.venv/bin/snakefmt Snakefile rules

reference: .venv/.workflow
	for kind in config site recipe old-recipe; do \
	    .venv/bin/servemake schema $$kind --markdown > docs/reference/$$kind.md; done
	.venv/bin/python -m servemake.checks.manual > docs/checks.md

cluster-start cluster-stop: cluster-%: .venv/.workflow
	.venv/bin/python -m tests.cluster $*

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.workflow .venv/.dev: .venv/.%: envs/%.txt | .venv/bin/python
	.venv/bin/python -m pip install --quiet --disable-pip-version-check -r $< -e .
	@touch $@
