"""A training job, from its settings to its exit status."""

import contextlib
import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hpcrl.runtime import imports, memory
from hpcrl.runtime.application import Application, import_code
from hpcrl.runtime.comm import hardware, placement
from hpcrl.runtime.comm.router import Router
from hpcrl.runtime.comm.transport import Transport
from hpcrl.runtime.comm.world import Group, connect, finish, on_every_rank, on_one_rank
from hpcrl.runtime.errors import EXIT_FINISHED, UsageError, say
from hpcrl.runtime.job import Job, RankContext
from hpcrl.runtime.runner.experiment import config_from
from hpcrl.runtime.runner.leader import Leader
from hpcrl.runtime.runner.rank import HeldRole, Rank
from hpcrl.runtime.runner.reporter import Reporter, StopRule
from hpcrl.runtime.runner.run_setup import RunSetup
from hpcrl.runtime.runner.watchdog import Watchdog
from hpcrl.runtime.settings import Config, RunSettings
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.claim import Claim
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.rundir import RunDirectory

CROWDED_CORES = 0.25  # With less for each rank, roles that only fill time give way across ranks too.
START_UP_SECONDS = 1800.0  # Imports from a shared file system, compiling, and reading a large replay.

ReadGiven = Callable[[], Mapping[str, Any]]  # Returns the settings that the user gave, by dotted key.


def train(app: Application, read_given: ReadGiven, wants_stop: StopRule | None = None) -> int:
    """Run the job, and return its exit status. The first rank reads the settings for all."""
    with contextlib.ExitStack() as afterwards, Watchdog(START_UP_SECONDS) as watchdog:
        return _train(app, read_given, wants_stop, watchdog, afterwards)


def _train(
    app: Application,
    read_given: ReadGiven,
    wants_stop: StopRule | None,
    watchdog: Watchdog,
    afterwards: contextlib.ExitStack,
) -> int:
    world = watchdog.world = connect()
    given = on_one_rank(world, 0, read_given, doing="reading the settings")
    config = on_one_rank(world, 0, lambda: config_from(app, given), doing="reading the settings")
    imports.trust(config.model_dump())
    run = config.run
    watchdog.set_limit(max(START_UP_SECONDS, run.hang_minutes * 60))
    layout = _lay_out(app, config, world)
    leads = world.rank == layout.leader
    claim = Claim(RunDirectory(user_path(run.dir)))
    afterwards.callback(claim.release)
    watchdog.name, watchdog.on_abandoned_start = layout.name(world.rank), claim.release
    setup = RunSetup(app, config, list(given), layout, claim)
    resume = on_one_rank(world, layout.leader, setup.find_resume, doing="opening the run")
    if resume.finished and resume.counters.progress(run) >= 1:
        on_one_rank(world, layout.leader, setup.restore_best, doing="restoring best.h5")
        if leads:
            say(_already_spent(resume.counters, run))
        return EXIT_FINISHED

    transport = Transport(world)
    router = Router(transport, layout, world.rank)
    context = RankContext(app.name, config, layout, router, resume, replace(resume.counters))
    roles = _build_roles(app, world, context)
    rank = Rank(world, transport, context, roles)
    watchdog.end_start_up()

    def begin() -> Leader | None:
        if not leads:
            return None
        setup.commit()
        return Leader(
            world, transport, context, Reporter(app, context, claim, wants_stop), claim, rank.states
        )

    leader = on_every_rank(world, begin, doing="starting the run")
    if leader:
        watchdog.on_hang = leader.fail
        afterwards.callback(leader.close)
    only_fills_time = all(held.kind.background and not held.job.server for held in roles)
    if layout.hardware[world.rank].cores < CROWDED_CORES and only_fills_time:
        rank.give_way()
    watchdog.set_limit(run.hang_minutes * 60)
    return rank.run(leader, watchdog)


def _lay_out(app: Application, config: Config, world: Group) -> placement.Layout:
    ranks = hardware.survey(world, look_for_gpus=placement.wants_gpus(config.run))
    may_choose = config.run.device == "auto" and any(rank.gpus for rank in ranks)
    if may_choose and on_one_rank(world, 0, lambda: app.is_tiny(config), doing="sizing the network"):
        config = config.model_copy(update={"run": config.run.model_copy(update={"device": "cpu"})})
        if world.rank == 0:
            say("This network is too small to gain from a GPU. run.device=cuda uses one anyway.")
    planned = placement.as_planned(ranks, config.run)
    return on_every_rank(
        world,
        lambda: placement.place(app.roles, app.plan(config, planned), ranks, config.run),
        doing="placing roles",
    )


def _build_roles(app: Application, world: Group, context: RankContext) -> list[HeldRole]:
    layout, kinds = context.layout, {kind.name: kind for kind in app.roles}
    instances = layout.instances_on(world.rank)
    os.environ["OMP_NUM_THREADS"] = str(max((instance.threads for instance in instances), default=1))
    groups = [
        world.subgroup(layout.ranks_of(s.role)) if kinds[s.role].collective else Group() for s in instances
    ]
    hosts = [rank.host for rank in layout.hardware]

    def prepare() -> None:
        for instance in instances:
            import_code(kinds[instance.role].build)
        if app.compile and hosts.index(hosts[world.rank]) == world.rank:  # The others load its cache.
            pkgutil.resolve_name(app.compile)(context.config)

    def build() -> list[HeldRole]:
        roles = []
        for instance, group in zip(instances, groups, strict=True):
            job = Job(context, instance, group)
            role = pkgutil.resolve_name(kinds[instance.role].build)(job, context.config)
            roles.append(HeldRole(kinds[instance.role], job, role))
        if context.resume.exact and context.checkpoint:
            context.router.restore(context.checkpoint.mail or {}, app.former_messages)
        vars(context).pop("checkpoint", None)  # Free it: the roles have taken what they need.
        return roles

    doing = ", ".join(instance.role for instance in instances)
    on_every_rank(world, prepare, doing=doing)
    with memory.counting() as needs:
        roles = on_every_rank(world, build, doing=doing)
    everyones = finish(world.gather(needs))
    on_one_rank(world, 0, lambda: memory.require_memory_together(everyones), doing="adding up the memory")
    if any(instance.server for instance in layout.instances):
        on_every_rank(world, lambda: _share_memory(world, layout, roles), doing="sharing memory")
    return roles


def _share_memory(world: Group, layout: placement.Layout, roles: list[HeldRole]) -> None:
    """Give each server and its workers the memory that it has reserved."""
    for job in (held.job for held in roles):
        if not job.server:
            continue
        group = world.subgroup([job.server.rank, *(worker.rank for worker in layout.served_by(job.server))])
        if finish(group.on_this_node()).size < group.size:
            host = layout.hardware[world.rank].host
            raise UsageError(f"the ranks on {host} cannot share memory. Set run.inference=local.")
        job.shared_memory = finish(
            group.shared_array((finish(group.broadcast(job.reserved_bytes)),), np.uint8)
        )
        if group.rank == 0:
            job.shared_memory[:] = 0


def _already_spent(counters: Counters, run: RunSettings) -> str:
    spent = [name for name, fraction in counters.fractions(run).items() if fraction >= 1]
    budgets = " and ".join(f"run.{name}={show(getattr(run, name))}" for name in spent)
    return (
        f"{run.dir} has already spent its budget, {budgets}, with {counters}. To go on, raise that or set "
        "it to null. To start afresh, use another run.dir."
    )
