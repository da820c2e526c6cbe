#!/bin/bash
# Every node has GPUs:  sbatch jobs/gpu.slurm [APP] [FILE.yaml ...] [key=value ...]
# Ten ranks a node fill two GPUs: a trainer, an evaluator, and four workers on each.
#SBATCH --job-name=hpcrl --nodes=1 --ntasks-per-node=10 --gres=gpu:2 --mem-per-cpu=4G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
with_app train_on_gpus "$@"
