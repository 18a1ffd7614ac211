PYTHON ?= python3
BIN := .venv/bin
# Faster than pip, which compiles on one core, and libraries' tests too. Some libraries ship files that fail.
COMPILE := -$(PYTHON) -W ignore -m compileall -qq -j 0 -x '/tests?/'

.PHONY: install demo test-fast test test-isolated test-oldest test-bench test-image test-gpu bench lint constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable '.[dev]'
	$(COMPILE) tuner api workloads .venv/lib
	touch $@

demo: install
	$(BIN)/tuner run configs/quickstart.yaml

test-fast: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not gpu and not isolated and not slow'

# Three processes keep two cores busy, because many of these tests wait for a service.
test: install
	$(BIN)/pytest --numprocesses 3 -m 'not gpu and not isolated'

test-isolated: install
	$(BIN)/pytest --numprocesses 3 -m 'isolated and not bench and not gpu'

test-bench: install
	$(BIN)/pytest --numprocesses 2 -m bench

# The main tests of the training library and of Trainers, with the oldest versions that are allowed in front
# of the tested ones.
test-oldest: install .venv/oldest/.installed
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest --numprocesses 2 \
		-m 'oldest and not gpu and not isolated'

# With a pip of its own, so that it can be installed at the same time as the rest.
OLDEST_PIP := .venv/oldest-pip/bin/python -m pip install --quiet --no-compile --target .venv/oldest
.venv/oldest/.installed: pyproject.toml constraints.txt tests/oldest.txt
	rm -rf .venv/oldest
	$(PYTHON) -m venv .venv/oldest-pip
	$(OLDEST_PIP) $$(grep '^numpy==' constraints.txt) \
		$$(sed -nE 's/^ *"(torch|torchvision)>=([0-9.]+)".*/\1==\2/p' pyproject.toml)
	$(OLDEST_PIP) --no-deps --requirement tests/oldest.txt
	$(COMPILE) .venv/oldest
	touch $@

# As root, with Debian's buildah and debootstrap.
test-image:
	tests/image/check.sh

test-gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python -m tuner.gpu_check

bench: install
	PYTHONPATH=benchmarks $(BIN)/python -m contest $(OPTIONS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Records the versions in .venv as the tested ones. CUDA's packages are left to torch, which pins its own.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude setuptools \
		| grep -vP '^(nvidia-(?!ml-py)|cuda-|triton=)' > constraints.txt
