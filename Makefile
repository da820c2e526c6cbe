PYTHON ?= python3
VENV ?= .venv
# The version that the tests and figures are from. Name another, or none, for a cluster's own build.
TORCH ?= torch==2.13.0
# Where to get it, if not from PyPI. A V100 or a P100 needs https://download.pytorch.org/whl/cu126.
TORCH_INDEX ?=
RANKS ?= $(shell $(PYTHON) -c "import os; print(min(16, len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count()))")
MINUTES ?= 3
SEED ?= 0

# The mpich wheel would shadow a cluster's own MPI, which may have no mpiexec, or not be loaded yet. So
# `install` leaves it out wherever there is srun, and the targets that start ranks add it if nothing else will do.
HAS_MPIEXEC := $(shell command -v mpiexec)
HAS_SRUN := $(shell command -v srun)
MPI_EXTRA := $(if $(HAS_MPIEXEC)$(HAS_SRUN),,[mpich])
MPI_LOADS = $(VENV)/bin/python -c "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI" 2>/dev/null
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: gomoku install some-mpi test test-slow test-release test-slurm lint reference

gomoku: export OMPI_MCA_rmaps_base_oversubscribe = 1
gomoku: export PRTE_MCA_rmaps_default_mapping_policy = :oversubscribe
gomoku: export OMPI_ALLOW_RUN_AS_ROOT = 1
gomoku: export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1
gomoku: some-mpi
	@echo "The first run also compiles the search, which takes about a minute."
	$$(command -v mpiexec >/dev/null && echo mpiexec -n $(RANKS)) $(VENV)/bin/python -m hpcrl.gomoku run.minutes=$(MINUTES) run.seed=$(SEED) run.dir=runs/gomoku-$$(date +%Y%m%d-%H%M%S)
	@echo "Before that, in each new shell: source $(VENV)/bin/activate"

install: $(VENV)/.installed
	@$(MPI_LOADS) || echo "No MPI library loads. Load your site's MPI module, here and in jobs/site.sh."

some-mpi: $(VENV)/.installed
	@command -v mpiexec >/dev/null || $(MPI_LOADS) || { \
	    echo "No MPI library loads, so the mpich wheel is added. To use a cluster's own later: pip uninstall mpich"; \
	    $(VENV)/bin/python -m pip install --quiet $(TORCH) -e ".[mpich]"; }

test: $(VENV)/.installed-for-tests some-mpi
	$(VENV)/bin/pytest -n 2 --dist loadgroup

test-slow: $(VENV)/.installed-for-tests some-mpi
	$(VENV)/bin/pytest -n 2 --dist load -m slow

test-release: $(VENV)/.installed-for-tests some-mpi
	$(VENV)/bin/pytest -n 2 --dist load -m release

test-slurm: $(VENV)/.installed-for-tests some-mpi
	$(VENV)/bin/pytest -m slurm

lint: $(VENV)/.installed-for-tests
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/shellcheck --external-sources jobs/*.slurm jobs/*.sh .ci/run

reference: $(VENV)/.installed
	$(VENV)/bin/python -m tests.settings_reference

$(VENV)/.installed: setup.cfg
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(VENV)/bin/python -m pip install --quiet --index-url "$(TORCH_INDEX)" $(or $(TORCH),torch))
	$(VENV)/bin/python -m pip install --quiet $(TORCH) -e ".$(MPI_EXTRA)"
	touch $@

$(VENV)/.installed-for-tests: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet $(TORCH) -e ".[test,atari,box2d,minari,minatar,minigrid,mujoco,dmc,openspiel,pettingzoo,robot,tune,wandb]"
	touch $@
