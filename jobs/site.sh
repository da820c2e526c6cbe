# shellcheck shell=bash
# All that a site may have to change. Every job sources this from the project's root.
# Give the account and partition to sbatch (-A, -p), or export SBATCH_ACCOUNT and SBATCH_PARTITION.

# module load openmpi cuda

# The Python that has hpcrl installed.
: "${HPCRL_PYTHON:=$([[ -x .venv/bin/python ]] && echo "$PWD/.venv/bin/python" || echo python3)}"

# srun's --mpi (see `srun --mpi=list`). auto is pmix for Open MPI, and pmi2 for the others.
: "${HPCRL_MPI:=auto}"

# How many crashes in a row are requeued before the job gives up.
: "${HPCRL_MAX_CRASHES:=3}"
