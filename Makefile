PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/stlkit run specs/tour.stl

test: lint
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# RTAMT, a test oracle, declares Python below 3.13 but runs on 3.15. Without the flag, pip selects a broken release.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	$(BIN)/pip install -q -c constraints.txt --no-deps --ignore-requires-python rtamt
	touch $@
