# shellcheck shell=bash
# All that a site may have to change. Every job sources this from the project's root.
# Give the account and partition to sbatch (-A, -p), or export SBATCH_ACCOUNT and SBATCH_PARTITION.

# module load openmpi cuda

# The Python that has hpcrl installed.
: "${HPCRL_PYTHON:=$([[ -x .venv/bin/python ]] && echo "$PWD/.venv/bin/python" || echo python3)}"

# What starts the ranks: srun, or mpirun for a library that srun cannot start.
: "${HPCRL_LAUNCHER:=srun}"

# srun's --mpi (see `srun --mpi=list`). auto follows the MPI module, the library, and then the site's default.
: "${HPCRL_MPI:=auto}"

# Intel MPI under srun needs SLURM's own PMI library:
# export I_MPI_PMI_LIBRARY=/usr/lib64/libpmi2.so

# How many attempts in a row may crash, or save nothing new, before the job gives up.
: "${HPCRL_MAX_CRASHES:=3}"

# The shortest time limit that is accepted. The warning comes up to 3 minutes before the limit.
: "${HPCRL_MIN_MINUTES:=4}"
