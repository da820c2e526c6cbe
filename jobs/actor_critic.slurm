#!/bin/bash
# sbatch jobs/actor_critic.slurm [FILE.yaml ...] [key=value ...]
#SBATCH --job-name=actor_critic --ntasks=4 --mem-per-cpu=2G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
train actor_critic "$@"
