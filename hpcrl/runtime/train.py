"""The training command, from the command line to the exit status."""

import contextlib
import os
import pkgutil
from collections.abc import Sequence
from dataclasses import replace

from hpcrl.runtime import hardware, memory, placement
from hpcrl.runtime.application import Application, import_code
from hpcrl.runtime.budget import Counters
from hpcrl.runtime.claim import Claim
from hpcrl.runtime.errors import EXIT_FINISHED, say
from hpcrl.runtime.files import user_path
from hpcrl.runtime.job import Job, RankContext
from hpcrl.runtime.leader import Leader
from hpcrl.runtime.opening import Opening, resolve_config
from hpcrl.runtime.post import Post
from hpcrl.runtime.rank import HeldRole, Rank
from hpcrl.runtime.reporter import Reporter
from hpcrl.runtime.rundir import RunDirectory
from hpcrl.runtime.settings import RunSettings
from hpcrl.runtime.settings_text import show
from hpcrl.runtime.watchdog import Watchdog
from hpcrl.runtime.wire import Wire
from hpcrl.runtime.world import Group, connect, finish, on_every_rank, on_one_rank

CROWDED_CORES = 0.25  # With less for each rank, roles that only fill time give way across ranks too.
START_UP_SECONDS = 1800.0  # Imports from a shared file system, compiling, and reading a large replay.


def train(app: Application, arguments: Sequence[str]) -> int:
    with contextlib.ExitStack() as afterwards, Watchdog(START_UP_SECONDS) as watchdog:
        return _train(app, arguments, watchdog, afterwards)


def _train(
    app: Application, arguments: Sequence[str], watchdog: Watchdog, afterwards: contextlib.ExitStack
) -> int:
    world = watchdog.world = connect()
    config = on_one_rank(world, 0, lambda: resolve_config(app, arguments), doing="reading the settings")
    run = config.run
    watchdog.set_limit(max(START_UP_SECONDS, run.hang_minutes * 60))
    ranks = hardware.survey(world, look_for_gpus=placement.wants_gpus(run))
    layout = on_every_rank(
        world, lambda: placement.place(app.roles, app.plan(config, ranks), ranks, run), doing="placing roles"
    )
    leads = world.rank == layout.leader
    claim = Claim(RunDirectory(user_path(run.dir)))
    afterwards.callback(claim.release)
    watchdog.name, watchdog.on_abandoned_start = layout.name(world.rank), claim.release
    opening = Opening(app, config, layout, claim)
    resume = on_one_rank(world, layout.leader, opening.find_resume, doing="opening the run")
    if resume.finished and resume.counters.progress(run) >= 1:
        on_one_rank(world, layout.leader, opening.restore_best, doing="restoring best.h5")
        if leads:
            say(_already_spent(resume.counters, run))
        return EXIT_FINISHED

    wire = Wire(world)
    post = Post(wire, layout, world.rank)
    context = RankContext(app.name, config, layout, post, resume, replace(resume.counters))
    roles = _build_roles(app, world, context)
    rank = Rank(world, wire, context, roles)
    watchdog.end_start_up()

    def begin() -> Leader | None:
        if not leads:
            return None
        opening.commit()
        return Leader(world, wire, context, Reporter(app, context, claim), claim, rank.states)

    leader = on_every_rank(world, begin, doing="starting the run")
    if leader:
        watchdog.on_hang = leader.fail
        afterwards.callback(leader.close)
    if ranks[world.rank].cores < CROWDED_CORES and all(held.kind.filler for held in roles):
        rank.give_way()
    watchdog.set_limit(run.hang_minutes * 60)
    return rank.run(leader, watchdog)


def _build_roles(app: Application, world: Group, context: RankContext) -> list[HeldRole]:
    layout, kinds = context.layout, {kind.name: kind for kind in app.roles}
    seats = layout.seats_on(world.rank)
    os.environ["OMP_NUM_THREADS"] = str(max((seat.threads for seat in seats), default=1))
    groups = [world.subgroup(layout.ranks_of(s.role)) if kinds[s.role].together else Group() for s in seats]
    hosts = [rank.host for rank in layout.hardware]

    def prepare() -> None:
        for seat in seats:
            import_code(kinds[seat.role].build)
        if app.compile and hosts.index(hosts[world.rank]) == world.rank:  # The others load its cache.
            pkgutil.resolve_name(app.compile)(context.config)

    def build() -> list[HeldRole]:
        roles = []
        for seat, group in zip(seats, groups, strict=True):
            job = Job(context, seat, group)
            role = pkgutil.resolve_name(kinds[seat.role].build)(job, context.config)
            roles.append(HeldRole(kinds[seat.role], job, role))
        if context.resume.exact and context.checkpoint:
            context.post.restore(context.checkpoint.mail or {})
        vars(context).pop("checkpoint", None)  # Free it: the roles have taken what they need.
        return roles

    doing = ", ".join(seat.role for seat in seats)
    on_every_rank(world, prepare, doing=doing)
    with memory.counting() as needs:
        roles = on_every_rank(world, build, doing=doing)
    everyones = finish(world.gather(needs))
    on_one_rank(world, 0, lambda: memory.require_memory_together(everyones), doing="adding up the memory")
    return roles


def _already_spent(counters: Counters, run: RunSettings) -> str:
    spent = [name for name, fraction in counters.fractions(run).items() if fraction >= 1]
    budgets = " and ".join(f"run.{name}={show(getattr(run, name))}" for name in spent)
    return (
        f"{run.dir} has already spent its budget, {budgets}, with {counters}. To go on, raise that or set "
        "it to null. To start afresh, use another run.dir."
    )
