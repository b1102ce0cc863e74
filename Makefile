PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TYPESCRIPT := clients/typescript

# Tests start hundreds of processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-long typescript browser faults interop lint install-check bench bench-json bench-scale lock

install: $(VENV)/installed

# Setting up talks on stderr, so that a target's own output can be piped.
$(VENV)/installed: requirements.lock pyproject.toml clients/python/pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Probelog needs Python 3.11 or later: pass PYTHON=...")'
	@echo "Setting up $(VENV) ..." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --require-hashes --no-deps -r requirements.lock >&2
	@$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable . --editable clients/python >&2
	@touch $@

demo: install
	$(BIN)/probelog demo $(ARGS)

# Four workers even on two cores, since many tests wait for a disk, a socket or a timer.
test: install
	$(BIN)/pytest -q -n 4 --dist loadfile -m 'not long' $(ARGS)

# Its tests on PostgreSQL skip where that is not installed.
test-long: install
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile -m long $(ARGS)

# Lints, type-checks and tests the TypeScript client. Needs Node.js 20 or later.
typescript: $(TYPESCRIPT)/node_modules/.package-lock.json
	cd $(TYPESCRIPT) && npm run --silent lint && npm test

# Needs Node.js 20 or later, and chromium on PATH.
browser: install
	npm ci --silent --prefix tests/browser
	$(BIN)/python -m tests.browser $(ARGS)

# `make test-long` runs a slice of the same tests.
faults: install
	TEST_KILLS=1000 $(BIN)/python -m tests.postgres $(BIN)/pytest -q -rP --show-capture stdout --timeout 0 tests/faults $(ARGS)

# Other people's packages against ours, and the clients installed alone. Needs Node 20 and npm.
interop: install interop/node_modules/.package-lock.json $(TYPESCRIPT)/node_modules/.package-lock.json
	$(BIN)/pytest -q interop $(ARGS)

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs outside the checkout, from a wheel and from the last commit, and uses the command there.
install-check: install
	$(BIN)/python -m tests.install_check

bench: install
	@$(BIN)/python -m benchmarks $(ARGS)

bench-json: install
	@$(BIN)/python -m benchmarks --json --events 100000

bench-scale: install
	@$(BIN)/python -m benchmarks.scale $(ARGS)

# Needs uv. The lock keeps hashes and no download addresses.
lock:
	uv export --quiet --no-header --no-annotate --all-extras --no-emit-local -o requirements.lock
	rm uv.lock
