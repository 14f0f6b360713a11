# Everything here needs only make and some Python 3. The first use creates .venv on the version in .python-version.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
EXTRAS ?= all
BIN := $(CURDIR)/.venv/bin
# Resolved outside this directory, because here pyenv's python3 would follow .python-version and can fail.
DEFAULT_PYTHON = "$$(cd / && python3 -c 'import sys; print(sys.executable)')"
DEMO := runs/demo
SEED ?= 1
# Three workers fill two cores, since kiosk tests often wait. Cached bytecode saves each daemon half a second.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= "$(BIN)/pytest" --numprocesses 3 --dist loadfile

.PHONY: install kiosk demo test test-slow test-install test-arm test-pi test-shop fuzz bench bench-quick
.DEFAULT_GOAL := install
.DELETE_ON_ERROR:

.venv/pyvenv.cfg: .python-version
	$(DEFAULT_PYTHON) -m bootstrap --python "$(PYTHON)"

.venv/.installed: .venv/pyvenv.cfg pyproject.toml
	"$(BIN)/python" -m pip install --quiet --editable ".[all,dev]"
	touch $@

install: .venv/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --editable ".[$(EXTRAS)]"

kiosk:
	$(DEFAULT_PYTHON) start.py $(ARGS)

demo: .venv/.installed
	rm -rf $(DEMO)
	"$(BIN)/edgeclf" train --out $(DEMO)
	"$(BIN)/edgeclf" export $(DEMO) --quantize
	"$(BIN)/edgeclf" verify $(DEMO)
	"$(BIN)/edgeclf" bench $(DEMO)
	"$(BIN)/python" -m edgeclf.demo $(DEMO)/table.mp4 --pictures $(DEMO)/pictures
	"$(BIN)/edgeclf" predict $(DEMO) $(DEMO)/pictures
	"$(BIN)/edgeclf" kiosk $(DEMO) --source $(DEMO)/table.mp4 --data-dir $(DEMO)/kiosk --port 0
	@echo "The report is $(DEMO)/report.html. To keep the kiosk open, run:"
	@echo "  .venv/bin/edgeclf kiosk --source $(DEMO)/table.mp4 --data-dir $(DEMO)/kiosk --realtime --loop"

test: .venv/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports"
	"$(BIN)/mypy"
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed
	$(PYTEST) -m slow

test-install: .venv/.installed
	"$(BIN)/pytest" tests/slow/test_install.py

test-arm: .venv/.installed
	"$(BIN)/pytest" -s tests/slow/test_emulated.py

test-pi: .venv/.installed
	"$(BIN)/pytest" -s tests/slow/test_pi_installer.py

test-shop: .venv/.installed
	"$(BIN)/pytest" tests/slow/test_shop_guide.py tests/slow/test_taught_kiosk.py

fuzz: .venv/.installed
	"$(BIN)/pytest" -m fuzz --hypothesis-profile fuzz --hypothesis-seed $(SEED) $(ARGS)

bench: .venv/.installed
	"$(BIN)/pytest" -s bench $(ARGS)

bench-quick: .venv/.installed
	"$(BIN)/pytest" -s bench -m quick $(ARGS)
