#!/bin/bash
# A whole study:  sbatch jobs/sweep.slurm [APP] [FILE.yaml ...] [key=value ...] --vary KEY=A,B,C ...
#SBATCH --job-name=hpcrl --ntasks=16 --mem-per-cpu=2G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

# A trial that kills its rank ends four attempts before it is given up.
: "${HPCRL_MAX_CRASHES:=12}"
source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
if [[ ${1:-} == *:* && $1 != *=* ]]; then sweep "$@"; else with_app sweep "$@"; fi
