# Each target does its own set-up. It needs Python 3.11 to 3.13, and nothing else.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv --system-certs
# The tests spend much of their time waiting, so there are more workers than a small machine has cores.
PYTEST := env -u TEST_SANDBOX_DIR $(BIN)/pytest -q -n 3 --dist loadfile
# Some images set this, and each command would then spend two seconds compiling its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full lint bench install pins

demo: install
	$(BIN)/cache-platform demo

test: install
	$(PYTEST)

# The usual tests on the newest servers and on Sunbird's, then the slow ones.
test-full: test
	TEST_FLAVOUR=sunbird $(PYTEST)
	$(UV) pip install -q --python $(BIN)/python -c constraints.txt -e ".[cluster]"
	$(BIN)/pytest -q -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q uv==0.14.0
	$(UV) pip install -q --python $(BIN)/python -c constraints.txt -e ".[dev]"
	touch $@

# Moves the pinned versions to the newest that pyproject.toml allows.
pins: install
	$(UV) pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 --upgrade --no-header --no-annotate -o constraints.txt
