# shellcheck shell=bash
# What every job does: start the ranks, pass on the warning before the time limit, and requeue.

source jobs/site.sh

mpi_plugin() {
    local ask='import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor())'
    if [[ $HPCRL_MPI != auto ]]; then
        echo "$HPCRL_MPI"
    elif [[ $("$HPCRL_PYTHON" -c "$ask" 2>/dev/null) == *"Open MPI"* ]]; then
        echo pmix
    else
        echo pmi2
    fi
}

# train APP [FILE.yaml ...] [key=value ...]
train() {
    supervise "$HPCRL_PYTHON" -m "hpcrl.$1" "${@:2}"
}

# The same, for a heterogeneous job whose first part has GPUs. The second can inherit their list by mistake.
train_on_gpus_and_cpus() {
    local command=("$HPCRL_PYTHON" -m "hpcrl.$1" "${@:2}")
    supervise "${command[@]}" : env CUDA_VISIBLE_DEVICES= "${command[@]}"
}

# The same, for one task of an array.
train_one_seed() {
    local read_directory='import sys, ruamel.yaml as y; print(y.YAML().load(sys.stdin)["run"]["dir"])'
    local settings directory
    settings=$("$HPCRL_PYTHON" -m "hpcrl.$1" config "${@:2}") || exit
    directory=$("$HPCRL_PYTHON" -c "$read_directory" <<<"$settings") || exit
    train "$@" "run.seed=$SLURM_ARRAY_TASK_ID" "run.dir=$directory/seed-$SLURM_ARRAY_TASK_ID"
}

# with_app FUNCTION [APP] ...: the application is gomoku unless one is named.
with_app() {
    if [[ ${2:-} =~ ^(gomoku|unizero|ncnes|actor_critic|robot|robot\.autoencoder)$ ]]; then "$@"; else "$1" gomoku "${@:2}"; fi
}

supervise() {
    local step='' status
    # TERM is not trapped: it must end this script, or a cancelled job would requeue itself.
    trap '[[ -z $step ]] || kill -USR1 "$step" 2>/dev/null' USR1
    if [[ -n ${SLURM_CPUS_PER_TASK:-} && -z ${SLURM_HET_SIZE:-} ]]; then
        export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK # Some versions of srun do not inherit it.
    fi
    srun --mpi="$(mpi_plugin)" --kill-on-bad-exit=1 "$@" &
    step=$!
    while kill -0 "$step" 2>/dev/null; do wait "$step"; done # A trapped signal interrupts a wait.
    wait "$step"
    status=$?
    requeue_if_unfinished "$status"
    exit "$status"
}

requeue_if_unfinished() {
    # The last task of an array has the whole array's job id, so name the task.
    local job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
    local ledger=.slurm-$job.crashes crashes=0
    [[ ! -s $ledger ]] || crashes=$(<"$ledger")
    rm -f "$ledger"
    if [[ $1 == 0 || $1 == 2 || $(squeue -h -j "$job" -o %T) != RUNNING* ]]; then
        return # Finished, bad settings, or already cancelled or requeued.
    elif [[ $1 == 75 ]]; then
        echo "hpcrl: stopped with a checkpoint; requeueing job $job" >&2
    elif ((crashes < HPCRL_MAX_CRASHES)) && echo $((crashes + 1)) >"$ledger"; then
        echo "hpcrl: exit status $1; requeueing job $job after crash $((crashes + 1))" >&2
    else
        echo "hpcrl: exit status $1; giving up after $((crashes + 1)) crashes in a row" >&2
        return
    fi
    scontrol requeue "$job"
}
