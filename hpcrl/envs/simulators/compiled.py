"""The copies of a compiled solver, which runs as another program of the same MPI job."""

import os
import signal
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from hpcrl.envs.multi_agent.joint import AGENTS_KEY, REWARDS_KEY, agents_metadata
from hpcrl.envs.simulators import current
from hpcrl.envs.simulators.instance import GYMNASIUMS_OPTIONS, Description, Instance, Recipe, SimulatorError
from hpcrl.envs.simulators.waiting import CANNOT_RECOVER, Patience, copy_name
from hpcrl.runtime import clock
from hpcrl.runtime.comm import signals
from hpcrl.runtime.comm.group import Backoff, Group, finish, on_one_rank
from hpcrl.runtime.comm.placement import groups_of
from hpcrl.runtime.comm.solver_link import VERSION, Kind, Message, SolverLink
from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.world import IDLE, Loop, Steps

FILES = Path(__file__).with_name("files")
RUNNING, TERMINATED, TRUNCATED, FAILED = range(4)
HELLO_SECONDS = 60.0
QUICK_SECONDS = 1e-4  # For which a copy that last answered so soon is awaited without a turn of the loop.


class Solver(NamedTuple):
    groups: list[list[int]]  # The ranks of each copy.
    description: Description


class SolverCopies:
    """A copy is one instance, which a reset makes anew."""

    is_blocking = False

    def __init__(self, link: SolverLink, world: Group, ranks: int, step_seconds: float | None) -> None:
        solver = on_one_rank(world, 0, lambda: _set_up(link, ranks), doing="meeting the solver")
        self._link, self._description, self.total = link, solver.description, len(solver.groups)
        metadata = solver.description.metadata
        self.agents = len(metadata[AGENTS_KEY][0]) if metadata else 1
        self._copies = [
            _Copy(self, number, group, step_seconds) for number, group in enumerate(solver.groups)
        ]
        self._copy_of = {rank: copy for copy in self._copies for rank in copy.ranks}
        self._own = self._copies[:1]

    def describe(self, recipe: Recipe) -> Description:
        if "render_mode" in recipe.options:
            raise UsageError("a compiled solver draws no pictures for hpcrl. Leave eval.gif out.")
        for key in recipe.options.keys() - GYMNASIUMS_OPTIONS:
            raise UsageError(f"env.options.{key} cannot reach a compiled solver. Use its command line.")
        return self._description

    def take_share(self, index: int, count: int) -> int:
        self._own = self._copies[index::count]
        return len(self._own)

    def make(self, recipe: Recipe, workdir: Path | None) -> Steps[Instance]:
        copy = next(copy for copy in self._own if not copy.is_taken)
        yield from copy.take(workdir, recipe.options.get("max_episode_steps"))
        return copy

    def wait_for_calls(self) -> None:
        """Let the calls that are under way end, so that the solver can be stopped."""
        for copy in self._copies:
            finish(copy.wait())

    def deliver(self) -> None:
        for message in self._link.arrivals():
            self._copy_of[message.rank].inbox.append(message)


class _Copy:
    def __init__(self, copies: SolverCopies, number: int, ranks: list[int], seconds: float | None) -> None:
        self._copies, self._link, self.ranks = copies, copies._link, ranks
        self.name = copy_name(number, ranks)
        self._patience = Patience(self.name, seconds)
        self.inbox: deque[Message] = deque()
        self.is_taken = self._is_busy = self._is_quick = False
        self._workdir, self._steps = b"", 0
        self._max_steps: int | None = None
        self._result: Message
        self._fault: Fault | None = None

    def take(self, workdir: Path | None, max_steps: int | None) -> Loop:
        self.is_taken, self._workdir, self._max_steps = True, os.fsencode(workdir or ""), max_steps
        yield from self.wait()

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Steps[Any]:
        link, own_rank = self._link, self._link.everyone.rank
        yield from self.wait()  # For a call that was given up.
        if method == "reset":
            self._steps = 0
            link.send(self.ranks[0], Kind.RESET, own_rank, keywords["seed"] % 2**31, self._workdir)
        else:
            self._steps += 1
            link.send(self.ranks[0], Kind.STEP, own_rank, 0, np.asarray(arguments[0], np.float64).tobytes())
        self._is_busy, sent = True, clock.now()
        self._patience.begin(method)
        yield None
        while self._is_quick and self._is_busy and clock.now() < sent + QUICK_SECONDS:
            self._read()
        yield from self.wait()
        self._is_quick = clock.now() < sent + 10 * QUICK_SECONDS
        return self._unpacked(self._result, method)

    def close(self) -> None:
        self.is_taken = False

    def wait(self) -> Loop:
        """Wait for the call under way. After a fault, the copy raises that again at any use."""
        while self._is_busy and not self._fault:
            self._read()
            if self._is_busy and self._patience.seconds_left < 0:
                self._fault = self._fault or self._patience.fault()
            elif self._is_busy:
                yield IDLE
        if self._fault:
            raise self._fault

    def _read(self) -> None:
        if not self.inbox:
            self._copies.deliver()
        while self.inbox:
            message = self.inbox.popleft()
            if message.kind == Kind.RESULT:
                self._result, self._is_busy = message, False
                self._patience.end()
            elif message.kind == Kind.FAILING:
                self._patience.note_error(message.rank, "reported HPCRL_FAILED")
            else:
                text = message.body.decode(errors="replace").rstrip(".")
                deed = f"refuses: {text}" if message.kind == Kind.REFUSAL else f"{text} in an episode"
                self._fault = Fault(f"in {self.name}, rank {message.rank} {deed}. {CANNOT_RECOVER}")

    def _unpacked(self, result: Message, method: str) -> Any:
        outcome, received_signal, logged = result.numbers
        if received_signal:
            signals.received = signals.received or signal.Signals(received_signal).name
        if outcome == FAILED:
            raise SimulatorError("reported HPCRL_FAILED")
        shape, agents = self._copies._description.observation_space.shape, self._copies.agents
        assert shape
        numbers = np.frombuffer(result.body, np.float64, agents + shape[0] + logged)
        observation, info = numbers[agents : agents + shape[0]], {}
        if logged:
            names = result.body[numbers.nbytes : -1].decode(errors="replace").split("\0")
            info = dict(zip(names, numbers[-logged:].tolist(), strict=True))
        if method == "reset":
            return observation, info
        is_cut = outcome == TRUNCATED or self._steps == self._max_steps
        if not self._copies._description.metadata:
            return observation, float(numbers[0]), outcome == TERMINATED, is_cut, info
        rewards = numbers[:agents]
        return (
            observation,
            float(rewards.mean()),
            outcome == TERMINATED,
            is_cut,
            info | {REWARDS_KEY: rewards},
        )


def _greet(link: SolverLink) -> list[str]:
    """Return the host of each of the solver's ranks."""
    hellos = _from_every_rank(link, Kind.HELLO, HELLO_SECONDS, "called hpcrl_init")
    for version in {hello.numbers[0] for hello in hellos} - {VERSION}:
        raise UsageError(
            f"the solver was built with version {version} of hpcrl.c, and this hpcrl has version {VERSION}. "
            f"Build it again with the files in {FILES}."
        )
    return [hello.body.decode(errors="replace") for hello in hellos]


_solvers: dict[int, Solver] = {}  # A program that calls `hpcrl.train` twice still has the same one.


def _set_up(link: SolverLink, size: int) -> Solver:
    """Divide the solver's ranks into copies, and return what all of them describe."""
    if size in _solvers:
        return _solvers[size]
    if _solvers:
        raise UsageError(f"the solver's copies already have {min(_solvers)} ranks. Keep env.ranks at that.")
    hosts = _greet(link)
    if len(link.ranks) % size:
        raise UsageError(
            f"the solver has {len(link.ranks)} ranks, which do not make whole copies of env.ranks={size}. "
            f"Start it on a multiple of {size}."
        )
    groups = [[link.ranks[place] for place in group] for group in groups_of(hosts, size)]
    for number, group in enumerate(groups):
        for rank in group:
            link.send(rank, Kind.SETUP, number, size, np.array(group, np.int32).tobytes())
    first, *others = _from_every_rank(link, Kind.DESCRIPTION, current.hang_seconds, "called hpcrl_exchange")
    description = _described(first)
    for other in others:
        if other[1:] != first[1:]:
            raise UsageError(
                f"the solver's ranks describe different tasks: rank {first.rank} has {_text(description)}, "
                f"and rank {other.rank} has {_text(_described(other))}. All need the same."
            )
    _solvers[size] = Solver(groups, description)
    return _solvers[size]


def _from_every_rank(link: SolverLink, kind: Kind, seconds: float, deed: str) -> Sequence[Message]:
    messages: dict[int, Message] = {}
    backoff, deadline = Backoff(), clock.now() + seconds
    while len(messages) < len(link.ranks):
        for message in link.arrivals():
            text = message.body.decode(errors="replace").rstrip(".")
            if message.kind == Kind.REFUSAL:
                raise UsageError(f"the solver's rank {message.rank} refuses: {text}.")
            if message.kind != kind:
                raise UsageError(f"the solver's rank {message.rank} {text} before it had {deed}.")
            messages[message.rank] = message
        if clock.now() > deadline:
            late = min(set(link.ranks) - messages.keys())
            raise UsageError(f"the solver's rank {late} has not {deed} within {seconds:g} s.")
        backoff.nap(transfer=False)
    return [messages[rank] for rank in link.ranks]


def _described(message: Message) -> Description:
    observed, _, choices = message.numbers
    numbers = np.frombuffer(message.body, np.float64)
    has_agents = len(numbers) % 2  # Their number follows the pairs of bounds.
    agents = int(numbers[-1]) if has_agents else 1
    low, high = numbers[: len(numbers) - has_agents].reshape(2, -1)
    if not (low < high).all():
        raise UsageError(f"the solver's actions have the bounds {low} and {high}. Each low must be lower.")

    def observations(count: int) -> Box:
        return Box(-np.inf, np.inf, (count * observed,), np.float64)

    def bounded(count: int) -> Box:
        return Box(np.tile(low, count), np.tile(high, count), dtype=np.float64)

    one = observations(1), Discrete(choices) if choices else bounded(1)
    if not has_agents:
        return Description(*one)
    metadata = agents_metadata([f"agent_{number}" for number in range(agents)], *one)
    actions = MultiDiscrete([choices] * agents) if choices else bounded(agents)
    return Description(observations(agents), actions, metadata=metadata)


def _text(description: Description) -> str:
    assert description.observation_space.shape
    return f"{description.observation_space.shape[0]} observed numbers and {description.action_space}"
