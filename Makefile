PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE := $(wildcard native/*.[ch] native/kernel/*.h) native/build.py
WARNINGS := -std=gnu11 -O2 -Wall -Wextra -Wshadow -Wconversion -Werror

.PHONY: demo test lint docs plugin sanitize sanitize-threads

demo: $(VENV)/installed
	mkdir -p build && $(BIN)/python workflows/chess.py > build/chess.tsv
	$(BIN)/starflow run workflows/demo.yaml --data build --overwrite

test: $(VENV)/dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/dev
	$(BIN)/ruff check . && $(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for source in native/*.c; do $(CC) $(WARNINGS) -c $$source -o /dev/null || exit 1; done

plugin: $(VENV)/dev
	$(BIN)/pip install -q ./plugins/starflow-sqlite
	$(BIN)/pytest -q plugins/starflow-sqlite

docs: $(VENV)/installed
	$(BIN)/python docs/make_reference.py > docs/reference.md
	$(BIN)/python docs/make_api.py > docs/api.md

# The core's tests, on a second build of it. Python itself is not instrumented, so it is given the
# sanitizer's library first, and its own leaks are not reported.
sanitize: CHECKS = address,undefined
sanitize: LIBRARY = libasan.so
sanitize-threads: CHECKS = thread
sanitize-threads: LIBRARY = libtsan.so
sanitize-threads: LAUNCH = setarch -R
sanitize sanitize-threads: $(VENV)/dev
	CC=gcc CFLAGS="-g1 -fsanitize=$(CHECKS) -fno-sanitize-recover=all" STARFLOW_OPTIMIZE=-O1 \
		$(BIN)/python setup.py -q build --build-base build/$@ --build-lib build/$@/lib
	PYTHONPATH=$(CURDIR)/build/$@/lib ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 \
		$(LAUNCH) env LD_PRELOAD=$$(gcc -print-file-name=$(LIBRARY)) \
		$(BIN)/python -P -m pytest -q -s -m "not unsanitized" tests/core

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(CORE) | $(BIN)/python
	$(BIN)/pip install -q -e . && touch $@

$(VENV)/dev: pyproject.toml $(CORE) | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]' && touch $@ $(VENV)/installed
