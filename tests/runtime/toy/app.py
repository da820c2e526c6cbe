"""An application without torch that can be told to misbehave: workers draw numbers, learners sum them."""

import ctypes
import itertools
import re
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcrl.rl.replay import ReplayBuffer
from hpcrl.runtime.application import Application, RoleKind
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.settings import Config, RunSettings, Section, setting
from hpcrl.runtime.world import IDLE


class ToySettings(Section):
    width: int = setting(4, "Numbers in a row.", ge=1, fixed=True)
    window: int = setting(200, "Rows kept.")
    learners: int = setting(1, "Ranks that reduce together.")
    trouble: str = setting("", "WHEN:WHAT, where WHEN is a role, or a worker's start or stop.")
    gate: str = setting("", "A file that a waiting worker creates. It goes on once that is removed.")
    closed: str = setting("", "A folder in which each role leaves a file when it is closed.")


class ToyConfig(Config):
    run: RunSettings = RunSettings(dir="runs/toy", steps=300, log_seconds=0.1)
    toy: ToySettings = ToySettings()


@dataclass(frozen=True)
class Draws:
    rows: np.ndarray


@dataclass(frozen=True)
class Total:
    total: np.ndarray


SHUT_GATES = set()


def misbehave(job, config):
    role, _, what = config.toy.trouble.partition(":")
    if role == job.role and job.counters.steps >= 100:
        if what == "raise":
            raise ZeroDivisionError("told to")
        if what == "sleep":
            time.sleep(1000)
        if what == "dawdle":
            time.sleep(0.05)
        if what == "hold":
            re.match("(a+)+b", "a" * 100)  # Never ends, and never lets another thread run.
        if what == "block":
            ctypes.PyDLL(None).sleep(1000)  # The same, without using the CPU.
        if what == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if what == "rest":
            yield from job.pause(4)
        if what == "idle":
            for pauses in itertools.count():
                job.metrics.record(pauses=pauses)
                yield from job.pause(0.1)
        if what == "wait" and job.index == job.count(role) - 1:
            finish(wait_at(config.toy.gate))  # Without a yield, and not in an environment.
        if what == "simulate" and job.index == job.count(role) - 1:
            from tests.runtime.toy.simulator import Simulator

            Simulator().step(lambda: finish(wait_at(config.toy.gate)))


def note_closing(job, config):
    if config.toy.closed:
        with Path(config.toy.closed, f"{job.role}{job.index}").open("a") as file:
            file.write("closed")


def wait_at(gate):
    """Shut the gate, unless the test has opened it already: a stop's order may take a step more to arrive."""
    if gate not in SHUT_GATES:
        SHUT_GATES.add(gate)
        Path(gate).touch()
    while Path(gate).exists():
        yield IDLE


def misbehave_at_the_start(toy):
    if toy.trouble == "start:exit":
        sys.exit(0)
    if toy.trouble == "start:wait":
        finish(wait_at(toy.gate))
    if toy.trouble == "start:wait_in_c":  # A lock that is taken twice, for which no signal ends the wait.
        Path(toy.gate).touch()
        lock = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.CDLL(None).pthread_mutex_lock(lock)


class Learner:
    saves_within_steps = True

    def __init__(self, job, config):
        self.job, self.config = job, config
        saved = job.saved()
        self.total = saved[0]["total"] if saved else np.zeros(config.toy.width)
        require_memory(8 * config.toy.width * config.toy.window, "toy.window")
        self.window = ReplayBuffer(config.toy.window, {"rows": ((config.toy.width,), np.float64)})
        self.window.restore(job.chunks, saved, job.index, job.group.size)

    def run(self):
        job = self.job
        job.save_best({"total": self.total})
        while not (yield from job.group.any(job.stopping)):
            draws = next(job.received(Draws), None)
            rows = draws.rows if draws else np.zeros((0, len(self.total)))
            self.window.add({"rows": rows})
            *added, count = yield from job.group.sum(np.append(rows.sum(0), len(rows)))
            if not count:
                yield from job.pause(0.02 * (job.group.size > 1))
                yield IDLE
                continue
            self.total = self.total + added
            job.advance(steps=count, updates=1)
            job.metrics.average(drawn=count)
            if job.index == 0:
                job.publish(Total(self.total), to=["worker"])
            with job.inexact():
                yield from misbehave(job, self.config)
            yield

    def state(self):
        return {"total": self.total, "chunks": self.window.save(self.job.chunks)}

    def close(self):
        note_closing(self.job, self.config)


class Worker:
    def __init__(self, job, config):
        self.job, self.config = job, config
        misbehave_at_the_start(config.toy)

    def run(self):
        job, rng = self.job, self.job.random_stream()
        learner = job.index % job.count("learner")
        while not job.stopping:
            if total := job.newest(Total):
                job.metrics.record(**{f"heard/{job.index}": total.total[0]})
            if not job.has_room(Draws, "learner", learner):
                yield IDLE
                continue
            time.sleep(0.005)
            job.send(Draws(1 + rng.random((1, self.config.toy.width))), "learner", learner)
            yield from misbehave(job, self.config)
            yield
        if self.config.toy.trouble == "stop:wait":
            yield from wait_at(self.config.toy.gate)
        if self.config.toy.trouble == "stop:work":
            for _ in wait_at(self.config.toy.gate):
                time.sleep(0.01)
                yield

    def state(self):
        return {}

    def close(self):
        note_closing(self.job, self.config)


def plan(config, ranks):
    learners = min(config.toy.learners, len(ranks))
    return {"learner": range(learners), "worker": range(learners, len(ranks)) or range(len(ranks))}


APP = Application(
    name="toy",
    summary="Adds up random numbers.",
    config=ToyConfig,
    roles=(
        RoleKind("learner", f"{__name__}:Learner", gpu="first", collective=True),
        RoleKind("worker", f"{__name__}:Worker", gpu="shared", background=True, expendable=True),
    ),
    plan=plan,
    shown={"drawn": "drawn"},
)
