"""One rank's loop: step its roles in turn, move messages, and do as the leader says."""

import contextlib
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from hpcrl.runtime import clock
from hpcrl.runtime.application import Role, RoleKind
from hpcrl.runtime.comm import signals
from hpcrl.runtime.comm.transport import Transport
from hpcrl.runtime.comm.world import Backoff, Group, Loop, Pause, describe_failure
from hpcrl.runtime.errors import EXIT_FAULT, say
from hpcrl.runtime.job import Job, RankContext
from hpcrl.runtime.report.gpus import GpuMonitor
from hpcrl.runtime.runner import control
from hpcrl.runtime.runner.watchdog import BACKSTOP_SECONDS, Aborted, Watchdog, abort, hang_advice
from hpcrl.runtime.store.storage import Tree

if TYPE_CHECKING:
    from hpcrl.runtime.runner.leader import Leader


@dataclass
class HeldRole:
    kind: RoleKind
    job: Job
    role: Role
    loop: Loop | None = None  # None once it has returned.
    pause: Pause | None = None  # What it yielded last.


class Rank:
    def __init__(
        self, world: Group, transport: Transport, context: RankContext, roles: list[HeldRole]
    ) -> None:
        self._world, self._transport, self._context, self._roles = world, transport, context, roles
        self._leader_rank = context.layout.leader
        self._leader: Leader | None = None
        self._backoff = Backoff()
        self._busy: dict[str, float] = defaultdict(float)
        self._cpu_reported = time.process_time()
        self._heartbeat_at = clock.now()
        self._awaiting_clock = self._told_signal = self._told_done = False
        self._save_wanted: int | None = None
        self._status: int | None = None
        layout = context.layout
        self._gpus = GpuMonitor(
            {
                gpu: name
                for gpu, name in layout.gpu_names.items()
                if layout.users_of(gpu)[0].rank == world.rank
            }
        )

    def run(self, leader: "Leader | None", watchdog: Watchdog) -> int:
        """Work until the leader ends the job, and return the exit status that all ranks share."""
        self._leader = leader
        try:
            for held in self._roles:
                held.loop = held.role.run()
            while self._status is None:
                now = clock.now()
                watchdog.feed(now)
                self._report(now)
                self._exchange(now)
                if leader:
                    leader.tick(now)
                self._step_roles()
            signals.ignore()
            self._transport.close()
        except (Exception, SystemExit) as error:
            self._give_up(describe_failure(error, self._context.layout.name(self._world.rank)))
        return self._status

    def give_way(self) -> None:
        """Leave crowded cores to other ranks. A trainer would otherwise get one share of them in forty."""
        self._backoff = Backoff(shortest=0.05)
        os.nice(19)
        if os.getsid(0) == os.getpid():  # Linux may share time by session, and MPICH gives each rank its own.
            with contextlib.suppress(OSError):
                Path("/proc/self/autogroup").write_text("19")

    def states(self, serial: int) -> dict[tuple[str, int], Tree]:
        states = {}
        for held in self._roles:
            held.job.chunks.begin(serial)
            states[held.job.role, held.job.index] = held.role.state()
        return states

    def _step_roles(self) -> None:
        running = [held for held in self._roles if held.loop]
        worked = [self._step(held) for held in running if not held.kind.background]
        if not any(worked) or self._context.stopping:
            worked += [self._step(held) for held in running if held.kind.background]
        if any(worked):
            self._backoff.reset()
        else:
            in_collective = any(held.pause is Pause.TRANSFER for held in running)
            self._backoff.nap(transfer=in_collective or self._transport.transferring)

    def _step(self, held: HeldRole) -> bool:
        """Run a role to its next yield, and return whether it did any work."""
        assert held.loop
        began, before = clock.now(), held.pause
        try:
            held.pause = next(held.loop)
        except StopIteration:
            held.loop = held.pause = None
        except (Exception, SystemExit) as error:
            host = self._context.layout.hardware[self._world.rank].host
            message = describe_failure(error, f"rank {self._world.rank} ({held.job.role}) on {host}")
            if not held.kind.expendable:
                self._give_up(message)
            self._roles.remove(held)
            self._transport.send(self._leader_rank, control.Failed(message, others_can_save=True))
        elapsed, held.job.waited = clock.now() - began - held.job.waited, 0.0
        # The work that leads up to a collective ends in a TRANSFER, not in a bare yield.
        if held.pause is None or (
            held.pause is Pause.TRANSFER and (before is not held.pause or elapsed > 5e-4)
        ):
            self._busy[held.job.role] += max(0.0, elapsed)
            self._backoff.reset()
        return held.pause is None

    def _report(self, now: float) -> None:
        context = self._context
        if signals.received and not self._told_signal:
            self._told_signal = True
            self._transport.send(self._leader_rank, control.Signalled(signals.received))
        if self._save_wanted and not context.unsaved_sections:
            self._transport.send(self._leader_rank, control.States(self.states(self._save_wanted)))
            self._save_wanted = None
        done = context.stopping and not any(held.loop for held in self._roles)
        urgent = done != self._told_done or context.metrics.row_wanted
        if urgent or (now >= self._heartbeat_at and not self._awaiting_clock):
            signals.catch()  # Again, since some simulators install handlers of their own.
            self._gpus.sample(context.metrics)
            cpu = time.process_time()
            heartbeat = control.Heartbeat(
                context.metrics.take(), dict(self._busy), cpu - self._cpu_reported, done
            )
            self._transport.send(self._leader_rank, heartbeat)
            self._busy.clear()
            self._cpu_reported, self._told_done = cpu, done
            self._heartbeat_at, self._awaiting_clock = now + control.HEARTBEAT_SECONDS, not self._leader

    def _exchange(self, now: float) -> None:
        for source, packet in self._transport.arrivals():
            if isinstance(packet, tuple):
                self._context.router.deliver(source, packet)  # type: ignore[arg-type]
                self._backoff.reset()
            elif self._leader and isinstance(packet, control.ToLeader):
                self._leader.hear(source, packet, now)
            else:
                self._obey(packet)
        self._context.router.relay()
        limit = self._context.config.run.hang_minutes * 60
        is_deputy = self._world.rank == (self._leader_rank + 1) % self._world.size and not self._leader
        if (
            is_deputy
            and self._awaiting_clock
            and now - self._heartbeat_at > limit + control.SILENCE_MARGIN_SECONDS
        ):
            say(f"error: {self._context.layout.name(self._leader_rank)} is hung: {hang_advice(limit)}")
            time.sleep(BACKSTOP_SECONDS)  # Time for it to print its stack, if it can.
            abort(self._world)

    def _obey(self, order: Any) -> None:
        if isinstance(order, control.Clock):
            self._context.counters, self._awaiting_clock = order.counters, False
        elif isinstance(order, control.Stop):
            self._context.stopping, self._context.interrupted = True, order.interrupted
        elif isinstance(order, control.Save):
            self._save_wanted = order.serial
        elif isinstance(order, control.Exit):
            self._status = order.status

    def _give_up(self, message: str) -> NoReturn:
        """End the job unsaved. The leader speaks for all, so that a common fault is printed once."""
        if self._leader:
            self._leader.fail(message)
            self._leader.end_unsaved()
        else:
            self._transport.send(self._leader_rank, control.Failed(message, others_can_save=False))
        # A study's other trials would die with an abort, so a busy leader gets as long as a hung one.
        in_study = self._context.config.run.hang_minutes * 60 if self._world.hardware else 0
        deadline = clock.now() + max(control.SAVE_AFTER_FAULT_SECONDS, in_study)
        while clock.now() < deadline:
            is_dismissed = any([isinstance(packet, control.Exit) for _, packet in self._transport.arrivals()])
            if self._world.hardware and (is_dismissed or self._status is not None):
                self._transport.close()
                raise Aborted(EXIT_FAULT)
            time.sleep(0.01)
        say(f"error: {message}")
        abort(self._world)
