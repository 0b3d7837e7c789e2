PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test lint demo

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --upgrade --no-warn-conflicts --target .venv/newest-av "av<20"
	touch $@

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p cambrian_p

# lmms-eval holds PyAV below 16, and a plain install gets the newest, so the reader is tested on both.
test: lint
	PYTHONPATH=.venv/newest-av $(BIN)/pytest $(PYTEST_FLAGS) tests/test_video.py
	$(BIN)/pytest $(PYTEST_FLAGS)

demo: install
	$(BIN)/cambrian-p demo
