"""An application without torch that can be told to misbehave: workers draw numbers, learners sum them."""

import re
import time
from dataclasses import dataclass

import numpy as np

from hpcrl.runtime.application import Application, RoleKind
from hpcrl.runtime.replay import Window
from hpcrl.runtime.settings import Config, RunSettings, Section, setting
from hpcrl.runtime.world import IDLE


class ToySettings(Section):
    width: int = setting(4, "Numbers in a row.", ge=1, fixed=True)
    window: int = setting(200, "Rows kept.")
    learners: int = setting(1, "Ranks that reduce together.")
    trouble: str = setting("", "ROLE:WHAT, where WHAT is raise, sleep, hold, rest or dawdle.")


class ToyConfig(Config):
    run: RunSettings = RunSettings(dir="runs/toy", steps=300, log_seconds=0.1)
    toy: ToySettings = ToySettings()


@dataclass(frozen=True)
class Draws:
    rows: np.ndarray


@dataclass(frozen=True)
class Total:
    total: np.ndarray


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
        if what == "rest":
            yield from job.pause(4)


class Learner:
    def __init__(self, job, config):
        self.job, self.config = job, config
        saved = job.saved()
        self.total = saved[0]["total"] if saved else np.zeros(config.toy.width)
        self.window = Window(config.toy.window, {"rows": ((config.toy.width,), np.float64)})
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
            yield from misbehave(job, self.config)
            yield

    def state(self):
        return {"total": self.total, "chunks": self.window.save(self.job.chunks)}


class Worker:
    def __init__(self, job, config):
        self.job, self.config = job, config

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

    def state(self):
        return {}


def plan(config, ranks):
    learners = min(config.toy.learners, len(ranks))
    return {"learner": range(learners), "worker": range(learners, len(ranks)) or range(len(ranks))}


APP = Application(
    name="toy",
    summary="Adds up random numbers.",
    config=ToyConfig,
    roles=(
        RoleKind("learner", f"{__name__}:Learner", gpu="first", together=True),
        RoleKind("worker", f"{__name__}:Worker", gpu="shared", filler=True, expendable=True),
    ),
    plan=plan,
    shown={"drawn": "drawn"},
)
