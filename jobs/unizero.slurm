#!/bin/bash
# sbatch jobs/unizero.slurm [FILE.yaml ...] [key=value ...]
# One GPU for each rank, here with one Atari game each:
#   sbatch --nodes=2 --ntasks=8 --ntasks-per-node=4 --gres=gpu:4 --cpus-per-task=4 --mem-per-cpu=6G \
#       jobs/unizero.slurm configs/unizero/atari.yaml run.device=cuda
#SBATCH --job-name=unizero --ntasks=2 --mem-per-cpu=2G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
train unizero "$@"
