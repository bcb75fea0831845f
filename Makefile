PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test bench docs figures

# Plan the paper's network for 100 users, learn it for two, and compare the learners.
demo: $(VENV)/.installed
	$(BIN)/wavemdp plan multi-access transmitters=100 combine=sum
	$(BIN)/wavemdp learn multi-access --samples 5000
	mkdir -p out
	$(BIN)/wavemdp compare multi-access combine=sum --plot out/demo.png --force

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --follow-imports=silent --warn-unused-ignores tests/user_program.py
	$(BIN)/lint-imports --no-logo
	$(BIN)/python docs/write_api.py --check
	$(BIN)/mkdocs build --strict
	$(BIN)/pytest -q -n 2

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.speed

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/write_api.py
	$(BIN)/mkdocs build --strict

figures: $(VENV)/.installed
	$(BIN)/python docs/draw_gallery.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
