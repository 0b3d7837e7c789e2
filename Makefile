PYTHON ?= python3
BIN := .venv/bin
LINKS := $(addprefix src/cambrian_p/,modeling_cambrian_p processing eval recipes)
LOWEST := .venv/lowest
LOWEST_TESTS := app cli export formats nano released trajectory video
# The models in the tests are too small to gain from threads, so each core runs its own files.
# Bytecode is kept, or each process that a test starts would compile torch again.
IN_PARALLEL := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 PYTEST_ADDOPTS="--numprocesses auto --maxprocesses 4 --dist loadfile"

# Some mirrors of the Hub ask for a wait of decades, on which httpcore2 fails with an OverflowError.
test test-lowest: export HF_HUB_ETAG_TIMEOUT = 600

.PHONY: install install-dev test test-lowest lint demo

install: .venv/installed

install-dev: .venv/installed-dev

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	$(BIN)/pip install --quiet --upgrade --no-warn-conflicts --target .venv/newest-av "av<20"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/deepspeed deepspeed einops hjson msgpack ninja py-cpuinfo
	touch .venv/installed $@

# mypy and editors find the four top-level folders inside the package only through these links. Nothing else needs them.
$(LINKS):
	ln -s ../../$(@F) $@

lint: .venv/installed-dev $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p cambrian_p

# lmms-eval holds PyAV below 16, and a plain install gets the newest, so the reader is tested on both.
test: lint
	PYTHONPATH=.venv/newest-av $(BIN)/pytest $(PYTEST_FLAGS) tests/processing/test_video.py tests/processing/test_frame_sources.py
	$(IN_PARALLEL) $(BIN)/pytest $(PYTEST_FLAGS)

# A wheel in a new environment, with the lower bounds of the package and of its web page as exact versions.
$(LOWEST)/installed: setup.cfg
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^quantize =/q; s/^ *\([A-Za-z0-9_-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/constraints.txt ".[app]" \
		evo httpx hypothesis playwright pycolmap pytest
	touch $@

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pip install --quiet --no-deps --force-reinstall .
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(PYTEST_FLAGS) $(wildcard $(LOWEST_TESTS:%=tests/test_%.py) $(LOWEST_TESTS:%=tests/*/test_%.py))

demo: install
	$(BIN)/cambrian-p demo
