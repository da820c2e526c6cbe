"""What mpiexec or srun told this process, read without starting MPI."""

import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

# The innermost launcher comes first: mpiexec inside a SLURM step leaves the step's variables set.
# SLURM_NTASKS is no sign of a launcher, since a plain command in a batch script has it too.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
_PREFIXES = ("OMPI_", "PMI_", "PMIX_", "MV2_COMM_", "HYDRA_", "HYDI_", "MPI_LOCAL", "PALS_", "SLURM_STEP")
_MPIEXEC_MARKS = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_SIZE")
_PROGRAMS = ("mpiexec", "mpirun", "hydra", "orte", "prte")


def _first(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), None)


def size() -> int | None:
    """Return the number of processes launched: 1 with no launcher, None if the launcher does not say."""
    if _is_typed_into_srun_shell():
        return 1
    told = _first(_SIZES)
    return 1 if told is None and _first(_RANKS) is None else told


def rank() -> int:
    return 0 if size() == 1 else _first((*_RANKS, "SLURM_PROCID")) or 0


def has_company() -> bool:
    """Tell whether other processes were surely launched too. PALS gives a rank, and a size for one node."""
    return (size() or _first(("PALS_LOCAL_SIZE",)) or 1) > 1 or rank() > 0


def is_on_one_node() -> bool:
    """Tell whether the launcher says that this node has all ranks. Each rank gets the same answer."""
    here = _first(("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"))
    if here is None and "SLURM_HET_SIZE" not in os.environ:
        here = _first(("SLURM_STEP_TASKS_PER_NODE",))  # For several nodes it is a list, and no number.
    return here is not None and here == size()


def host() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def _is_typed_into_srun_shell() -> bool:
    """Tell whether this command runs alone in the shell of `srun -n N --pty bash`, and inherits its N.

    That shell puts each command in a process group of its own. srun's tasks and their wrappers do not.
    """
    if "SLURM_PTY_PORT" not in os.environ or _first(("SLURM_PROCID",)) or _first(_MPIEXEC_MARKS):
        return False
    try:
        return os.getpgid(int(os.environ["SLURM_TASK_PID"])) != os.getpgrp()
    except (KeyError, ValueError, OSError):
        return True


def is_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def without_launcher(environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment for a child process, which would otherwise try to join the parent's job."""
    return {name: value for name, value in environment.items() if not name.startswith(_PREFIXES)}


def writes_to_terminal() -> bool:
    """Tell whether standard error ends at a terminal, also through the pipes of a local mpiexec."""
    if sys.stderr.isatty():
        return True
    destination, process = "", os.getppid()
    try:
        while Path(f"/proc/{process}/comm").read_text().startswith(_PROGRAMS):
            destination = os.readlink(f"/proc/{process}/fd/2")
            process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return False
    return destination.startswith(("/dev/pts/", "/dev/tty"))
