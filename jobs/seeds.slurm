#!/bin/bash
# One run for each seed, in run.dir/seed-N:  sbatch jobs/seeds.slurm [APP] [FILE.yaml ...] [key=value ...]
#SBATCH --job-name=hpcrl --array=0-2 --ntasks=8 --mem-per-cpu=1G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
with_app train_one_seed "$@"
