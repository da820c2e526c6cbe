"""The role that every rank holds: in rounds, play its tasks, then update the model with the others."""

from dataclasses import replace

import numpy as np

from hpcrl.nn.arrays import Floats
from hpcrl.nn.distributed import data_parallel
from hpcrl.nn.optim import torch_device
from hpcrl.rl.info import training_log
from hpcrl.rl.learning.stagnation import StagnationWarning
from hpcrl.rl.model import Earlier, earlier_model
from hpcrl.runtime.errors import say
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop, Steps
from hpcrl.unizero import memory
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.learning import balance, pretrained, schedules
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.learning.losses import TERMS
from hpcrl.unizero.learning.normalisers import TaskNormalisers
from hpcrl.unizero.record import tasks_of
from hpcrl.unizero.roles.evaluator import Evaluator
from hpcrl.unizero.roles.shard import TaskShard
from hpcrl.unizero.tasks.background import measure_background
from hpcrl.unizero.tasks.envs import describe_task
from hpcrl.unizero.tasks.task import Task


class Trainer:
    """Whatever decides which collective comes next is known to all ranks alike, or goes into one first."""

    saves_within_steps = True  # A rollout joins the replay only once it is whole.

    def __init__(self, job: Job, config: UniZeroConfig) -> None:
        self._job, self._config = job, config
        saved, earlier = job.saved(), earlier_model(job, config.run, "unizero")
        tasks = _tasks(job, config, earlier)
        all_ranks = balance.ranks_of_tasks(len(tasks), job.group.size)
        own = {number: ranks for number, ranks in enumerate(all_ranks) if job.index in ranks}
        sharing = len(next(iter(own.values())))
        memory.require_room_to_train(
            config, tasks, [tasks[n] for n in own], sharing, on_gpu=job.device != "cpu"
        )
        keep_freed_memory()
        self._learner = Learner(config, tasks, torch_device(job.device, job.threads))
        self._shards = [
            TaskShard(
                number,
                ranks,
                job.index,
                self._learner,
                config,
                training_log(job, config.env, tasks[number].id),
            )
            for number, ranks in own.items()
        ]
        self._evaluator = Evaluator(job, config, self._learner, self._shards)
        self._weights = balance.TaskWeights(config.tasks, len(tasks))
        self._collected = np.zeros((len(tasks), 2), np.int64)  # Each task's steps and ended episodes.
        self._rewarded_steps = np.zeros(len(tasks), np.int64)
        self._rounds, self._pending_updates = 0, 0.0
        self._spent = replace(job.counters, seconds=0.0)  # The runtime's own are late on most ranks.
        self._progress = 0.0  # As the round's updates begin, and the same on all ranks.
        self._report, pretrained_tasks = "", list[int]()
        if earlier and earlier.is_pretrained:
            self._report, pretrained_tasks = pretrained.start_from(earlier, self._learner, config)
        replays = {int(number): replay for state in saved for number, replay in state["replays"].items()}
        self._stagnation = {
            shard.number: StagnationWarning(
                job,
                config,
                shard.task.id,
                replays[shard.number]["stagnation"] if saved else None,
                speaks=shard.place == 0,
            )
            for shard in self._shards
        }
        if saved:
            self._restore(saved[0], replays)
        statistics = saved[0]["normalisers"] if saved else None
        self._normalisers = TaskNormalisers(self._learner, config.learning, statistics, pretrained_tasks)
        pretrained.use_own_backgrounds(self._learner)

    def run(self) -> Loop:
        return data_parallel(self._job, self._config.run, self._train())

    def _train(self) -> Loop:
        job = self._job
        for shard in self._shards:
            shard.group = job.group.subgroup(shard.ranks)
        if self._report and job.index == 0:
            say(self._report)
        yield from self._evaluator.begin()
        while not (yield from self._round()):
            yield from self._evaluator.evaluate_if_due(self._spent.steps)
        finished = yield from job.group.any(job.index == 0 and job.progress >= 1)
        yield from self._evaluator.end(finished=finished)
        for shard in self._shards:
            self._stagnation[shard.number].end()

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def state(self) -> Tree:
        replays: Tree = {
            str(shard.number): shard.replay.state(self._job.chunks)
            | {"mean_priority": shard.mean_priority, "stagnation": self._stagnation[shard.number].state()}
            for shard in self._shards
            if shard.place == 0
        }
        names = [
            name for replay in replays.values() for name in (*replay["chunks"], replay["changes"]) if name
        ]
        state: Tree = {"replays": replays, "chunks": names}
        if self._job.index == 0:
            state |= self._learner.state() | self._evaluator.state() | {"task_weights": self._weights.state()}
            state |= {
                "collected": self._collected,
                "rewarded_steps": self._rewarded_steps,
                "rounds": self._rounds,
                "pending_updates": self._pending_updates,
                "normalisers": self._normalisers.state(),
                "replays_have_masks": [task.spaces.masked for task in self._learner.model.tasks],
            }
        return state

    def _restore(self, first: Tree, replays: dict[int, Tree]) -> None:
        self._learner.restore(first)
        self._evaluator.restore(first)
        self._weights.restore(first["task_weights"])
        self._collected, self._rounds = first["collected"], first["rounds"]
        self._pending_updates, self._rewarded_steps = first["pending_updates"], first["rewarded_steps"]
        for shard in self._shards:
            shard.replay.load(self._job.chunks, replays[shard.number])
            shard.mean_priority = replays[shard.number]["mean_priority"]

    def _round(self) -> Steps[bool]:
        """Collect a rollout of each task, and make the updates it earns. Return whether the run stops."""
        job, number, sizes = self._job, self._rounds, self._batch_sizes()
        self._rounds += 1
        # Steps, episodes, too little data, stopping, masks, rewarded steps.
        tally = np.zeros((len(sizes), 6), np.int64)
        for shard in self._shards:
            shard.begin_round(number)
            rollout = yield from shard.collect(job, int(self._rewarded_steps[shard.number]))
            self._normalisers.add(shard.number, rollout.segments)
            self._stagnation[shard.number].add(rollout.returns)
            short = shard.replay.steps <= sizes[shard.number]
            flags = short, job.stopping, rollout.has_masks
            tally[shard.number] = rollout.steps, len(rollout.returns), *flags, rollout.rewarded_steps
        yield from job.group.sum(tally)
        yield from self._normalisers.merge(job.group)
        self._learner.gave_masks |= tally[:, 4] > 0
        steps, _, short, stopping, *_ = tally.sum(0).tolist()
        self._progress = self._spent.progress(self._config.run)
        if self._config.run.minutes:
            self._progress = (yield from job.group.gather(job.progress))[0]
        if not short and not stopping:
            stopping = yield from self._learn(number, sizes, self._updates_due(steps / len(sizes)))
            for shard in self._shards:
                yield from shard.end_round(job)
        # Steps count last, or the round that reaches run.steps would lose some of its updates.
        self._collected = self._collected + tally[:, :2]
        self._rewarded_steps = self._rewarded_steps + tally[:, 5]
        self._spent.steps += steps
        job.advance(steps=steps)
        yield None
        return bool(stopping) or self._spent.progress(self._config.run) >= 1

    def _learn(self, round_number: int, sizes: list[int], updates: int) -> Steps[bool]:
        """Make a round's updates. Return whether any rank has heard that the run stops."""
        job, learner, returns = self._job, self._learner, self._evaluator.score_history.returns
        self._weights.record_returns([returns.get(name, np.nan) for name in self._config.env.tasks])
        per_round = self._config.replay.sweeps_per_round
        for update in range(updates):
            weights = self._weights.at(learner.updates)
            sweeps = schedules.sweep_is_due(per_round, round_number, update, updates)
            for shard in self._shards:
                if sweeps:
                    yield from shard.sweep()
                yield from shard.add_gradient(sizes[shard.number], float(weights[shard.number]))
                if shard is not self._shards[-1]:
                    yield None  # Several large tasks on a CPU would look like a hang.
            terms, norm, stopping = yield from learner.update(
                job.group, stop=job.stopping, progress=self._progress
            )
            self._spent.updates += 1
            job.advance(updates=1)
            if update == 0:
                self._weights.record_latent_losses(terms[:, 0])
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
        return balance.allocate(self._collected[:, 1], sum(fixed), balance.allocation_spread(self._rounds))

    def _updates_due(self, new_steps: float) -> int:
        settings, limit = self._config.learning, self._config.run.updates
        self._pending_updates += settings.updates_per_round or settings.updates_per_step * new_steps
        due, self._pending_updates = divmod(self._pending_updates, 1)
        return min(int(due), limit - self._spent.updates) if limit else int(due)

    def _log(self, terms: Floats, norm: float, sizes: list[int], weights: list[float]) -> None:
        rate = schedules.learning_rate(self._config.learning, self._learner.updates, self._progress)
        values = {"gradient_norm": norm, "learning_rate": rate}
        for number, name in enumerate(self._config.env.tasks):
            own = dict(zip(TERMS, terms[number].tolist(), strict=True))
            own |= {
                "batch": sizes[number],
                "weight": weights[number],
                "reward_scale": self._learner.reward_scale(number),
            }
            if bonus := self._learner.entropy_bonus(number):
                own["entropy_bonus"] = bonus
            values |= {f"{name}/{key}": value for key, value in own.items()}
        self._job.metrics.average(**values)


def _tasks(job: Job, config: UniZeroConfig, earlier: Earlier | None) -> list[Task]:
    """Return the run's tasks. On a resume they must fit the model, and keep the layout that it has."""
    tasks = [describe_task(config.env, name) for name in config.env.tasks]
    is_resumed = earlier is not None and not earlier.is_pretrained
    if earlier and is_resumed:
        have_masks = job.saved()[0]["replays_have_masks"]
        for number, old in enumerate(tasks_of(earlier.model)):
            spaces = replace(tasks[number].spaces, masked=have_masks[number])
            old.spaces.require_same(spaces, source=earlier.source, fix=f"Check env.options for {old.id}.")
            tasks[number] = replace(old, spaces=spaces)
    may_look_new = not is_resumed or "env.options" in job.changed_settings
    if may_look_new:
        tasks = [
            replace(task, background=measure_background(task, config.env))
            if task.is_image and config.model.has_keypoints(task.observation_shape)
            else task
            for task in tasks
        ]
    return tasks
