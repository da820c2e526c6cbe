#!/bin/bash
# sbatch jobs/robot.slurm [autoencoder] [FILE.yaml ...] [key=value ...]
#SBATCH --job-name=robot --ntasks=4 --mem-per-cpu=4G --time=4:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

source jobs/common.sh || { echo "Submit this job from the project's root." >&2; exit 2; }
if [[ ${1:-} == autoencoder ]]; then
    train robot.autoencoder "${@:2}"
else
    train robot "$@"
fi
