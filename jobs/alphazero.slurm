#!/bin/bash
# sbatch jobs/alphazero.slurm [FILE.yaml ...] [key=value ...]
#SBATCH --job-name=alphazero --ntasks=43 --mem-per-cpu=2G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
train alphazero "$@"
