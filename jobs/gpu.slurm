#!/bin/bash
# Every node has GPUs:  sbatch jobs/gpu.slurm [APP] [FILE.yaml ...] [key=value ...]
# One rank serves each GPU to the workers of its node. Give it all the cores there are, as a task each.
#SBATCH --job-name=hpcrl --nodes=1 --ntasks-per-node=24 --gres=gpu:2 --mem-per-cpu=4G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
with_app train_on_gpus "$@"
