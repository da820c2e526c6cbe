"""`hpcrl sweep`: a job whose ranks split into groups, each of which takes the next trial when it is free."""

import argparse
import contextlib
import functools
import os
import pkgutil
import shlex
import time
from collections import Counter
from typing import Any

from hpcrl.runtime.application import Application, import_code
from hpcrl.runtime.comm import hardware, signals
from hpcrl.runtime.comm.world import Group, connect, finish, on_every_rank, on_one_rank, use_threads
from hpcrl.runtime.errors import EXIT_FAULT, EXIT_FINISHED, EXIT_STOPPED, UsageError, say
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.claim import Claim
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.study import shares
from hpcrl.tools.study.grid import Grid
from hpcrl.tools.study.request import find_app, read_request
from hpcrl.tools.study.running import run_trial
from hpcrl.tools.study.scheduler import Scheduler, Source
from hpcrl.tools.study.service import Service
from hpcrl.tools.study.trial import LOG, RECORD, Trial
from hpcrl.tools.study.tuning import Tuning

ASK_AGAIN_SECONDS = 0.2


class Study:
    """The first rank's hold on the folder. Nothing is written before all settings have been checked."""

    def __init__(self, options: argparse.Namespace) -> None:
        if options.ranks_per_trial < 1:
            raise UsageError("--ranks-per-trial must be 1 or more.")
        words = options.app, options.settings, options.vary, options.tune, options.trials, options.prune
        self.request = read_request(*words)
        self._claim, self._state = Claim(RunDirectory(self.request.folder)), "running"
        self._status_before = self._claim.directory.status()
        self.source: Source = (Tuning if self.request.ranges else Grid)(self.request)

    def open(self) -> Scheduler:
        directory = self._claim.directory
        was_used = directory.status() != self._status_before or directory.is_live()
        self._claim.take()
        if was_used:  # By another job, since the records were read.
            self.source = (Tuning if self.request.ranges else Grid)(self.request)
        self._claim.report(self._status)
        return Scheduler(self.source)

    def close(self, problem: str | None) -> int:
        """Say how the trials stand, and return the exit status."""
        trials, folder = self.source.trials, self.request.folder
        states = Counter(trial.state for trial in trials)
        is_over = not problem and sum(trial.has_ended for trial in trials) >= self.source.size
        self._state = "finished" if is_over else "failed" if problem else "stopped"
        self._claim.refresh()
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        lines = [f"Of {self.source.size:,} trials in {folder}: {counts or 'none has begun'}."]
        if failed := [trial for trial in trials if trial.state == "failed"]:
            lines.append(plain_table([["failed", "why"], *([t.path.name, t.error] for t in failed)]))
            lines.append(f"Each has a {LOG}. To try one again, delete its {RECORD}.")
        if problem:
            lines.append(f"error: {problem}")
        elif is_over:
            lines += [self.source.conclude(), f"To compare them: hpcrl report {shlex.quote(str(folder))}"]
        else:
            lines.append("Stopped, with checkpoints. The same command resumes.")
        say("\n".join(filter(None, lines)))
        self._claim.release()
        if self._state == "stopped":
            return EXIT_STOPPED
        return EXIT_FAULT if problem or failed else EXIT_FINISHED

    def _status(self) -> dict[str, Any]:
        """jobs/common.sh reads this, to tell whether to requeue."""
        status: dict[str, Any] = {"state": self._state, "slurm_job": os.environ.get("SLURM_JOB_ID")}
        return status | {"checkpoint_steps": self._progress() if self._state != "running" else None}

    def _progress(self) -> int:
        begun = [trial for trial in self.source.trials if trial.state != "waiting"]
        return sum(trial.has_ended + (trial.checkpoint_steps() or 0) for trial in begun)


def sweep(options: argparse.Namespace) -> int:
    """Run the study, and return the exit status that all ranks share."""
    use_threads(at_once=options.ranks_per_trial > 1)
    world, studies = connect(), []
    on_one_rank(world, 0, lambda: studies.append(Study(options)), doing="checking the trials")
    if options.dry_run:
        for study in studies:
            _list(study)
        return EXIT_FINISHED
    app = on_every_rank(world, lambda: find_app(options.app), doing="finding the application")
    if options.ranks_per_trial == 1:  # Every rank needs all roles, and is idle while another compiles.
        on_every_rank(world, lambda: [import_code(kind.build) for kind in app.roles], doing="importing")
    group = _own_group(world, min(options.ranks_per_trial, world.size))
    _compile(world, app, on_one_rank(world, 0, lambda: _first_values(studies[0]), doing="compiling"))
    schedulers: list[Scheduler] = []
    on_one_rank(world, 0, lambda: schedulers.append(studies[0].open()), doing="opening the study")
    signals.is_borrowed = True  # A trial's fault is not to end this process.
    service = Service(world, next(iter(schedulers), None), world.size - 1)
    while group and (trial := finish(group.broadcast(_next_trial(service) if group.rank == 0 else None))):
        should_prune = functools.partial(service.call, "should_prune", trial.path.name)
        outcome = run_trial(app, trial, group, should_prune if options.tune else None)
        if group.rank == 0:
            service.call("record", trial.path.name, outcome)
    service.leave()
    signals.is_borrowed = False
    signals.ignore()
    return on_one_rank(world, 0, lambda: studies[0].close(service.problem), doing="closing the study")


def _list(study: Study) -> None:
    print(study.request.folder)
    for trial in study.source.trials:
        print(f"{trial.path.name}  {trial.state}")


def _own_group(world: Group, size: int) -> Group | None:
    """Take this rank's cores, and return its group, with the group's hardware."""
    everyone = hardware.survey(world)
    allowed = finish(world.gather((hardware.machine_id(), hardware.allowed_cpus())))
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, shares.deal_cpus(allowed, world.rank))
    groups = shares.groups_of(everyone, size)
    if world.rank == 0 and (idle := world.size % size):
        say(f"warning: {idle} of {world.size} ranks are idle, since a trial takes {size}.")
    for ranks, own in zip(groups, shares.deal_gpus(everyone, groups), strict=True):
        if world.rank in ranks:
            group = world.subgroup(ranks)
            group.hardware = own
            return group
    return None


def _first_values(study: Study) -> dict[str, Any]:
    request = study.request
    first = {key: values[0] for key, values in request.choices.items()}
    return request.values(first | {key: span.low for key, span in request.ranges.items()})


def _compile(world: Group, app: Application, values: dict[str, Any]) -> None:
    """Compile on one rank of each node, or every group would."""
    machines = finish(world.gather(hardware.machine_id()))
    is_first = machines.index(machines[world.rank]) == world.rank
    if app.compile and is_first and machines.count(machines[world.rank]) > 1:
        with contextlib.suppress(Exception):  # The trials will report it, each for itself.
            pkgutil.resolve_name(app.compile)(resolve.new_config(app, values))
    finish(world.barrier())


def _next_trial(service: Service) -> Trial | None:
    while not signals.received and (answer := service.call("next_trial")):
        if isinstance(answer, Trial):
            return answer
        time.sleep(ASK_AGAIN_SECONDS)
    return None
