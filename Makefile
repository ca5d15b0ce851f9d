# Thin calls of the knowngood command, in an environment that lives in .venv.
# Pass options with ARGS, as in: make matrix ARGS="--only 'py3.10-*'"

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder
# The tests start knowngood many times, and with PYTHONDONTWRITEBYTECODE set it would be compiled each time.
COMPILE := $(BIN)/python -m compileall -q builder smoke tools
GPU_CELL ?= py3.10-torch2.1.2-cu121-mmcv2.1.0

.PHONY: matrix publish catalogue catalogue-site verify-gpu clean quick test lint bench lock

matrix: .venv/run.stamp
	@$(BIN)/knowngood run $(ARGS)

publish: .venv/run.stamp
	@$(BIN)/knowngood publish --out site --include contributed $(if $(REGISTRY),--registry '$(REGISTRY)') $(ARGS)

# One --host for every machine, so that each tests only what none has tested.
catalogue: .venv/run.stamp
	@$(BIN)/knowngood run -f catalogue/matrix.toml --backend folder --host catalogue --drop $(ARGS)

catalogue-site: .venv/run.stamp
	@rm -f .venv/wheel/*.whl
	@$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir .venv/wheel .
	@$(BIN)/knowngood publish -f catalogue/matrix.toml --out site --include contributed --wheel .venv/wheel/*.whl $(ARGS)

verify-gpu: .venv/run.stamp
	@$(BIN)/python -m tools.verify_gpu '$(GPU_CELL)' $(ARGS)

clean: .venv/run.stamp
	@$(BIN)/knowngood clean $(ARGS)

# What needs no engine, scheduler, browser, compiler or network.
quick: .venv/dev.stamp
	@$(COMPILE)
	$(PYTEST) -n auto -m 'not slow' --hypothesis-profile quick --durations 5 $(ARGS)

# One worker for each lane of tests/lanes.py. The report has every test's duration.
test: .venv/dev.stamp
	@$(COMPILE)
	$(PYTEST) -n 3 --durations 30 --junit-xml test-report.xml $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/dev.stamp
	$(BIN)/python benchmarks/run.py $(ARGS)

# After a change to the dependencies in pyproject.toml.
lock: .venv/run.stamp
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --generate-hashes --no-header \
		pyproject.toml --group dev --output-file requirements/dev.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --generate-hashes --no-header \
		pyproject.toml --constraints requirements/dev.txt --no-annotate --output-file requirements/run.txt

.venv/run.stamp: requirements/run.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "knowngood needs Python 3.10 or later: make PYTHON=...")'
	@echo "setting up .venv" >&2
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(PYTHON) -m venv .venv
	@$(INSTALL) --require-hashes -r requirements/run.txt
	@$(INSTALL) --editable .
	@touch $@

.venv/dev.stamp: requirements/dev.txt .venv/run.stamp
	@$(INSTALL) --require-hashes -r requirements/dev.txt
	@touch $@
