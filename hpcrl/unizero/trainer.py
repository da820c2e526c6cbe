"""The role that every rank holds: in rounds, play its tasks, then update the model with the others."""

from dataclasses import replace

import numpy as np

from hpcrl.nn.heap import keep_freed_memory
from hpcrl.nn.optim import torch_device
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop, Steps
from hpcrl.unizero import balance, memory, pretrained, schedules
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.holding import Holding
from hpcrl.unizero.judge import Judge
from hpcrl.unizero.learner import Learner
from hpcrl.unizero.losses import TERMS
from hpcrl.unizero.tasks import Floats, Task, describe_task


class Trainer:
    """Whatever decides which collective comes next is known to all ranks alike, or goes into one first."""

    def __init__(self, job: Job, config: UniZeroConfig) -> None:
        self._job, self._config = job, config
        tasks = [describe_task(config.env, name) for name in config.env.tasks]
        held = {
            n: team for n, team in enumerate(balance.teams(len(tasks), job.group.size)) if job.index in team
        }
        team_size = len(next(iter(held.values())))
        memory.require_room_to_train(
            config, tasks, [tasks[n] for n in held], team_size, on_gpu=job.device != "cpu"
        )
        keep_freed_memory()
        self._learner = Learner(config, tasks, torch_device(job.device, job.threads))
        self._holdings = [
            Holding(number, team, job.index, self._learner, config) for number, team in held.items()
        ]
        self._judge = Judge(job, config, self._learner, self._holdings)
        self._weights = balance.TaskWeights(config.tasks, len(tasks))
        self._played = np.zeros((len(tasks), 2), np.int64)  # Each task's steps and ended episodes.
        self._rounds, self._updates_owed = 0, 0.0
        self._spent = replace(job.counters, seconds=0.0)  # The runtime's own are late on most ranks.
        self._report = ""
        if saved := job.saved():
            self._restore(saved)
        elif config.run.init_from:
            self._report = pretrained.start_from(config.run.init_from, self._learner, config)

    def run(self) -> Loop:
        job = self._job
        for held in self._holdings:
            held.team = job.group.subgroup(held.ranks)
        if self._report and job.index == 0:
            say(self._report)
        yield from self._judge.begin()
        while not (yield from self._round()):
            if self._judge.is_due:
                yield from self._judge.evaluate()
        finished = yield from job.group.any(job.index == 0 and job.progress >= 1)
        yield from self._judge.end(finished=finished)
        for held in self._holdings:
            held.close()

    def state(self) -> Tree:
        replays: Tree = {
            str(held.number): held.replay.state(self._job.chunks) | {"mean_priority": held.mean_priority}
            for held in self._holdings
            if held.place == 0
        }
        names = [
            name for replay in replays.values() for name in (*replay["chunks"], replay["changes"]) if name
        ]
        state: Tree = {"replays": replays, "chunks": names}
        if self._job.index == 0:
            state |= self._learner.state() | self._judge.state() | {"task_weights": self._weights.state()}
            state |= {"played": self._played, "rounds": self._rounds, "updates_owed": self._updates_owed}
        return state

    def _restore(self, saved: list[Tree]) -> None:
        first = saved[0]
        for tree, task in zip(first["model"]["tasks"], self._learner.model.tasks, strict=True):
            Task.from_tree(tree).require_same(task, source=self._config.run.dir)
        self._learner.restore(first)
        self._judge.restore(first)
        self._weights.restore(first["task_weights"])
        self._played, self._rounds, self._updates_owed = (
            first["played"],
            first["rounds"],
            first["updates_owed"],
        )
        replays = {int(number): replay for state in saved for number, replay in state["replays"].items()}
        for held in self._holdings:
            held.replay.load(self._job.chunks, replays[held.number])
            held.mean_priority = replays[held.number]["mean_priority"]

    def _round(self) -> Steps[bool]:
        """Return whether the run stops."""
        job, number, sizes = self._job, self._rounds, self._batch_sizes()
        self._rounds += 1
        tally = np.zeros((len(sizes), 4), np.int64)  # Steps, episodes, too little data, stopping.
        for held in self._holdings:
            held.begin_round(number)
            harvest = yield from held.collect(job, int(self._played[held.number, 0]))
            short = held.replay.steps <= sizes[held.number]
            tally[held.number] = harvest.steps, len(harvest.returns), short, job.stopping
        yield from job.group.sum(tally)
        steps, _, short, stopping = tally.sum(0).tolist()
        if not short and not stopping:
            stopping = yield from self._learn(number, sizes, self._updates_due(steps / len(sizes)))
            for held in self._holdings:
                yield from held.end_round(job)
        # Steps count last, or the round that reaches run.steps would lose some of its updates.
        self._played = self._played + tally[:, :2]
        self._spent.steps += steps
        job.advance(steps=steps)
        yield None
        return bool(stopping) or self._spent.progress(self._config.run) >= 1

    def _learn(self, round_number: int, sizes: list[int], updates: int) -> Steps[bool]:
        """Return whether any rank has heard that the run stops."""
        job, learner, returns = self._job, self._learner, self._judge.standings.returns
        self._weights.hear_returns([returns.get(name, np.nan) for name in self._config.env.tasks])
        for update in range(updates):
            weights = self._weights.at(learner.updates)
            sweeps = schedules.sweep_is_due(
                self._config.replay.sweeps_per_round, round_number, update, updates
            )
            for held in self._holdings:
                if sweeps:
                    yield from held.sweep()
                yield from held.add_gradient(sizes[held.number], float(weights[held.number]))
                if held is not self._holdings[-1]:
                    yield None  # Several large tasks on a CPU would look like a hang.
            terms, norm, stopping = yield from learner.update(job.group, stop=job.stopping)
            self._spent.updates += 1
            job.advance(updates=1)
            if update == 0:
                self._weights.hear_latent_losses(terms[:, 0])
            if job.index == 0:
                self._log(terms, norm, sizes, weights.tolist())
            yield None
            if stopping:
                return True
        return False

    def _batch_sizes(self) -> list[int]:
        fixed = self._config.batches
        if not self._config.tasks.allocate:
            return fixed
        return balance.allocate(self._played[:, 1], sum(fixed), balance.allocation_spread(self._rounds))

    def _updates_due(self, new_steps: float) -> int:
        settings, limit = self._config.learning, self._config.run.updates
        self._updates_owed += settings.updates_per_round or settings.updates_per_step * new_steps
        due, self._updates_owed = divmod(self._updates_owed, 1)
        return min(int(due), limit - self._spent.updates) if limit else int(due)

    def _log(self, terms: Floats, norm: float, sizes: list[int], weights: list[float]) -> None:
        rate = schedules.learning_rate(self._config.learning, self._learner.updates)
        values = {"gradient_norm": norm, "learning_rate": rate}
        for number, name in enumerate(self._config.env.tasks):
            own = dict(zip(TERMS, terms[number].tolist(), strict=True))
            own |= {"batch": sizes[number], "weight": weights[number]}
            if bonus := self._learner.entropy_bonus(number):
                own["entropy_bonus"] = bonus
            values |= {f"{name}/{key}": value for key, value in own.items()}
        self._job.metrics.average(**values)
