# `make train` and `make test` set up .venv on first use. Overrides go in ARGS: make train ARGS="data=sp500"
PYTHON ?= python3
BIN := .venv/bin
NAUTILUS := .venv/nautilus/bin/python
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: train test test-nautilus lint clean

train: .venv/.train
	$(BIN)/foxrl train $(if $(filter data=% data.path=% experiment=% resume=%,$(ARGS)),,data=demo) $(ARGS)

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(ARGS)

test-nautilus: .venv/.nautilus
	OMP_NUM_THREADS=1 $(NAUTILUS) -m pytest tests/integrations/nautilus $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find foxrl/gpu_kernels/src -type f)
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info

# The driver decides which CuPy and NVRTC can run, whatever torch was built for.
.venv/.train: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@extra=$$($(BIN)/python -m foxrl.gpu_kernels.driver) && if [ -n "$$extra" ]; then $(PIP) --editable ".[$$extra]"; fi
	touch $@

.venv/.test: .venv/.train
	$(PIP) --editable ".[test,lint]"
	touch $@

# nautilus_trader needs an older pandas. Its environment holds only what differs, and sees .venv's other packages.
.venv/.nautilus: .venv/.test constraints-nautilus.txt
	$(BIN)/python -m venv --clear --without-pip .venv/nautilus
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(NAUTILUS) $(SITE))/foxrl.pth"
	$(NAUTILUS) -m pip install --quiet --no-compile --constraint constraints-nautilus.txt nautilus_trader
	touch $@
