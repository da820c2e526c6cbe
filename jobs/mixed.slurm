#!/bin/bash
# GPU and CPU nodes in one job:  sbatch jobs/mixed.slurm [APP] [FILE.yaml ...] [key=value ...]
# Options for the two parts go either side of a colon:  sbatch -p GPUS : -p CPUS -n 200 jobs/mixed.slurm
# Workers on the GPU node are served by its GPUs, and those on CPU nodes evaluate for themselves.
#SBATCH --job-name=hpcrl --nodes=1 --ntasks=24 --gres=gpu:2 --mem-per-cpu=4G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append
#SBATCH hetjob
#SBATCH --ntasks=40 --mem-per-cpu=1G --time=4:00:00

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
with_app train_on_gpus_and_cpus "$@"
