"""The one rank that keeps the clock and decides for all when to save and when to stop."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from hpcrl.runtime import control
from hpcrl.runtime.checkpoints import Checkpoint, Checkpoints
from hpcrl.runtime.errors import EXIT_FAULT, EXIT_FINISHED, EXIT_STOPPED
from hpcrl.runtime.job import RankContext
from hpcrl.runtime.reporter import Reporter
from hpcrl.runtime.storage import Tree
from hpcrl.runtime.watchdog import BACKSTOP_SECONDS, abort, hang_advice
from hpcrl.runtime.wire import Wire
from hpcrl.runtime.world import Group

RoleStates = dict[tuple[str, int], Tree]


class Leader:
    def __init__(
        self,
        world: Group,
        wire: Wire,
        context: RankContext,
        reporter: Reporter,
        own_states: Callable[[int], RoleStates],
    ) -> None:
        self._world, self._wire, self._context = world, wire, context
        self._reporter, self._own_states = reporter, own_states
        self._run = context.config.run
        self._checkpoints = Checkpoints(context.directory.path, context.app)
        self._serial = context.resume.serial
        self._others = set(range(world.size)) - {world.rank}
        now = time.monotonic()
        self._zero = now - context.counters.seconds
        self._save_at = now + self._run.checkpoint_minutes * 60
        self._heard = dict.fromkeys(self._others, now)
        self._roll_call_at = now
        self._working = set(range(world.size))
        self._collected: dict[int, RoleStates] | None = None  # While a checkpoint is being gathered.
        self._saving_last = self._ended = False
        self._signal: str | None = None
        self._failure: str | None = None
        self._deadline = float("inf")

    def hear(self, rank: int, packet: control.ToLeader, now: float) -> None:
        if rank in self._others:
            self._heard[rank] = now
        if isinstance(packet, control.Pulse):
            self._context.counters.cpu_seconds += packet.cpu_seconds
            self._reporter.absorb(packet)
            if packet.done:
                self._working.discard(rank)
            if rank in self._others and not self._ended:
                self._wire.send(rank, control.Clock(self._context.counters))
        elif isinstance(packet, control.Signalled):
            self._signal = self._signal or packet.name
        elif isinstance(packet, control.States):
            assert self._collected is not None
            self._collected[rank] = packet.states
        elif isinstance(packet, control.Failed):
            self.fail(packet.message)
            if not packet.others_can_save:
                abort(self._world)
            self._deadline = min(self._deadline, now + control.SAVE_AFTER_FAULT_SECONDS)

    def fail(self, message: str) -> None:
        """Report a fault. Only the first is shown, since the others usually follow from it."""
        if not self._failure:
            self._failure = message
            self._reporter.fail(message)

    def tick(self, now: float) -> None:
        if self._ended:
            return
        context = self._context
        context.counters.seconds = now - self._zero
        if not context.stopping and (self._signal or self._failure or self._budget_spent()):
            context.stopping = True
            self._deadline = min(self._deadline, now + self._run.hang_minutes * 60 + 2 * BACKSTOP_SECONDS)
            self._tell_others(control.Stop())
        if self._collected is None and (not self._working or (now >= self._save_at and not context.stopping)):
            self._serial += 1
            self._collected, self._saving_last = {}, not self._working
            self._tell_others(control.Save(self._serial))
        self._reporter.tick(now)
        if (
            self._collected is not None
            and self._others <= self._collected.keys()
            and not context.unsaved_sections
        ):
            self._write_checkpoint(self._collected)
            if self._saving_last:
                self._end()
        if now >= self._roll_call_at:
            self._roll_call(now)

    def close(self) -> None:
        """Call once the job has ended: an upload of metrics may take longer than a hang."""
        self._reporter.close()

    def _budget_spent(self) -> bool:
        return self._context.counters.progress(self._run) >= 1

    def _write_checkpoint(self, collected: dict[int, RoleStates]) -> None:
        began, context = time.monotonic(), self._context
        roles: dict[str, dict[str, Tree]] = defaultdict(dict)
        for states in (self._own_states(self._serial), *collected.values()):
            for (role, index), state in states.items():
                if state:
                    roles[role][str(index)] = state
        mail = context.post.state() if self._world.size == 1 and not self._failure else None
        settings = context.config.model_dump(mode="json")
        self._reporter.write_row()
        checkpoint = Checkpoint(self._serial, replace(context.counters), settings, roles, mail)
        self._checkpoints.write(checkpoint, keep=self._run.keep_checkpoints)
        context.readings.record(checkpoint_seconds=time.monotonic() - began)
        self._collected, self._save_at = None, time.monotonic() + self._run.checkpoint_minutes * 60

    def _end(self) -> None:
        status = EXIT_FAULT if self._failure else EXIT_FINISHED if self._budget_spent() else EXIT_STOPPED
        self._reporter.finish(status, self._signal)
        self._ended = True
        for rank in range(self._world.size):
            self._wire.send(rank, control.Exit(status))

    def _roll_call(self, now: float) -> None:
        """Find a rank that cannot name itself as hung: it is frozen, cut off, or holds the interpreter."""
        self._roll_call_at = now + control.PULSE_SECONDS
        limit = self._run.hang_minutes * 60
        for rank, heard in self._heard.items():
            if now - heard > limit + control.SILENCE_MARGIN_SECONDS:
                self.fail(f"{self._context.layout.name(rank)} is hung: {hang_advice(limit)}")
                time.sleep(BACKSTOP_SECONDS)  # Time for it to print its stack, if it can.
                abort(self._world)
        if now > self._deadline and not self._ended:
            self.fail(f"{self._context.layout.name(min(self._working, default=0))} did not stop in time.")
            abort(self._world)

    def _tell_others(self, order: object) -> None:
        for rank in self._others:
            self._wire.send(rank, order)
