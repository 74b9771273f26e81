PYTHON ?= python3
# More than the cores, since tests spend much of their time waiting for Slurm.
WORKERS ?= 4
DEV := .venv/bin
WATCHER := hatch_build.py runpack/agent/shield.c $(wildcard runpack/agent/watcher/source/*)
DEMO := $(CURDIR)/.demo
# `make test` installs Slurm's commands, so having them does not mean having a cluster.
DEMO_PLACE = $(shell sinfo >/dev/null 2>&1 || echo --local)

.PHONY: check test lint docs cluster bench demo system-packages

# Needs no root, cluster or container.
check: lint
	$(DEV)/pytest --numprocesses auto tests/unit $(ARGS)

# make test ARGS='tests/system/test_stack.py -x'
test: system-packages .venv/installed
	$(DEV)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed
	$(DEV)/ruff check
	$(DEV)/ruff format --check
	$(DEV)/mypy
	$(DEV)/lint-imports --no-logo
	git ls-files -z --cached --others --exclude-standard '*.sh' .ci/run | xargs -0 $(DEV)/shellcheck

# After a change to a command, a flag or their help.
docs: .venv/installed
	$(DEV)/python -m docs.command_reference

cluster: system-packages .venv/installed
	$(DEV)/python -m tests.stack run

# make bench ARGS='--repeats 5 build run'
bench: system-packages .venv/installed
	$(DEV)/python -m benchmarks $(ARGS)

# The command line has an environment of its own. It freezes the active one, which holds torch.
demo: export RUNPACK_HOME := $(DEMO)/home
demo: .demo/cli/installed .demo/torch/installed
	.demo/cli/bin/runpack setup
	. .demo/torch/bin/activate && cd recipes/quickstart \
	&& "$(DEMO)/cli/bin/runpack" build -o "$(DEMO)/bundle.tar" \
	&& "$(DEMO)/cli/bin/runpack" run "$(DEMO)/bundle.tar" --nodes 2 --gpus-per-node 0 --wait $(DEMO_PLACE)

system-packages:
	@.ci/install-packages.sh

.venv/installed: pyproject.toml
	test -x $(DEV)/pip || $(PYTHON) -m venv $(@D)
	$(DEV)/pip install --quiet --editable '.[dev]'
	touch $@

.demo/cli/installed: pyproject.toml $(WATCHER)
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.demo/torch/installed: recipes/quickstart/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --requirement $<
	touch $@
