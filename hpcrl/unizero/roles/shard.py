"""One rank's shard of a task: its environments, the task's replay, and its part of each batch.

Ranks that share a task split its environments and each of its batches, and each keeps the whole replay.
They draw the same batches from the same stream, so an update does not depend on their number.
"""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from hpcrl.nn.arrays import Integers
from hpcrl.rl.device_replay import DeviceReplay
from hpcrl.rl.info import InfoLog, as_metrics
from hpcrl.rl.replay import Rows
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import Loop, Steps
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.config.by_task import of_task
from hpcrl.unizero.learning import balance, schedules
from hpcrl.unizero.learning.batches import cut_batch
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.learning.replay import ReanalysedTargets, Replay
from hpcrl.unizero.networks.screens import has_screen_encoder
from hpcrl.unizero.networks.transformer import Dropout
from hpcrl.unizero.roles.collector import Collector, Rollout
from hpcrl.unizero.search.planner import Planner

REANALYSED_TOGETHER = 128


def env_count(config: UniZeroConfig, place: int, members: int) -> int:
    return max(1, len(balance.blocks(config.collect.games, members)[place]))


def _observations(rows: Rows) -> Rows:
    """Return what a GPU keeps of the replay. The rest is small, and reanalysis changes some of it."""
    return {"observation": rows["observation"]}


class TaskShard:
    def __init__(
        self,
        number: int,
        ranks: range,
        rank: int,
        learner: Learner,
        config: UniZeroConfig,
        log: InfoLog | None = None,
    ) -> None:
        self.number, self.ranks, self.place = number, ranks, ranks.index(rank)
        self.part = slice(self.place, None, len(ranks))
        self.task = learner.model.tasks[number]
        self.group = Group()
        self.replay = Replay(self.task, config.replay, config.search.samples)
        self.mean_priority: float | None = None
        self._learner, self._config = learner, config
        device = learner.model.views[number].device
        self._stored = DeviceReplay.if_it_fits(self.replay, _observations, device)
        self._collector = Collector(self.task, env_count(config, self.place, len(ranks)), config, log)
        self._errors: list[tuple[Integers, ArrayLike]] = []
        self._reanalysed: list[ReanalysedTargets] = []

    def begin_round(self, round_number: int) -> None:
        """Take the round's random streams. They are named by task and round, so a resume finds them."""
        path = "task", self.number, "round", round_number
        self._shared_rng = seeds.stream(self._config.run.seed, *path)
        self._own_rng = seeds.stream(self._config.run.seed, *path, self.place)

    def collect(self, job: Job, rewarded_steps: int) -> Steps[Rollout]:
        """Play this rank's episodes, store those of the task's other ranks too, and return its own."""
        settings, model = self._config.collect, self._learner.model.views[self.number]

        def enough(length: int, rollout: Rollout) -> bool:
            if settings.episodes:
                return job.stopping or len(rollout.returns) >= math.ceil(settings.episodes / len(self.ranks))
            return job.stopping or length >= settings.steps

        temperature = schedules.visit_temperature(settings, self._learner.updates)
        epsilon = schedules.epsilon(settings, self.task.id, rewarded_steps)
        rollout = yield from self._collector.collect(
            Planner(model, self._config),
            self._own_rng,
            temperature=temperature,
            epsilon=epsilon,
            enough=enough,
        )
        for source, segments in enumerate((yield from self.group.gather(rollout.segments))):
            self.replay.add_segments(segments, source)
        for total in rollout.returns:
            job.metrics.average(**{"episode_return": total, f"{self.task.id}/episode_return": total})
        for info in rollout.infos:
            job.metrics.average(**as_metrics(info), **as_metrics(info, f"{self.task.id}/"))
        exploring = {"epsilon": epsilon, "temperature": temperature}
        if self._config.search.uses_gumbel(self.task.choices) or epsilon is not None:
            del exploring["temperature"]
        self._record(job, replay_mib=len(self.replay) * self.replay.bytes_per_row / 2**20, **exploring)
        return rollout

    def add_gradient(self, size: int, weight: float) -> Loop:
        """Draw a batch of `size` windows, and add the gradient of this rank's part of it."""
        config, replay = self._config, self.replay
        starts, importance = replay.draw(size, self._shared_rng)
        dropout_seed = int(self._shared_rng.integers(2**63))
        pixels, offset = config.learning.image_shift, None
        if pixels and has_screen_encoder(self.task, config.model):
            offset = self._shared_rng.integers(-pixels, pixels + 1, 2)
        if share := config.replay.reanalyze_share:
            chains = replay.chains(starts[: max(1, int(share * size))][self.part], config.model.window + 1)
            yield from self._reanalyze(np.unique(chains[:, :-1][chains[:, 1:] != chains[:, :-1]]))
        if self.place >= size:
            return
        batch = cut_batch(
            replay,
            starts,
            importance,
            window=config.model.window,
            return_steps=of_task(config.learning.return_steps, self.task.id),
            discount=of_task(config.learning.discount, self.task.id),
            part=self.part,
            by_slot=self._stored is not None,
            reward_scale=self._learner.reward_scale(self.number),
        )._replace(offset=offset)
        if self._stored:
            self._stored.refresh()
        drop = Dropout(rate, dropout_seed, size, self.part) if (rate := config.model.dropout) else None
        errors = self._learner.add_gradient(self.number, batch, weight, drop, self._stored)
        if replay.prioritised:
            self._errors.append((starts[self.part], errors))

    def sweep(self) -> Loop:
        """Reanalyse some old segments of the replay."""
        slots = self.replay.choose_sweep(self._config.model.window, self._shared_rng)
        yield from self._reanalyze(slots[self.part])
        yield from self._share_targets()

    def end_round(self, job: Job) -> Loop:
        """Bring the task's replays back in step, with the new priorities."""
        if self._config.replay.reanalyze_share:
            yield from self._share_targets()
        if not self.replay.prioritised:
            return
        mine, self._errors = [(slots, np.asarray(errors)) for slots, errors in self._errors], []
        everyones = yield from self.group.gather(mine)
        # In the order of the updates, so that the newest error stands.
        parts = [part for update in itertools.zip_longest(*everyones) for part in update if part]
        for slots, errors in parts:
            self.replay.prioritise(slots, errors)
        if parts:
            priorities = np.concatenate([errors for _, errors in parts])
            mean = float(priorities.mean())
            self.mean_priority = mean if self.mean_priority is None else 0.1 * mean + 0.9 * self.mean_priority
            self._record(
                job, priority=mean, priority_spread=priorities.std(), priority_trend=self.mean_priority
            )

    def close(self) -> None:
        self._collector.close()

    def _reanalyze(self, slots: Integers) -> Loop:
        """Search stored steps again with the target network (Schrittwieser et al. 2020)."""
        planner = Planner(self._learner.target.views[self.number], self._config)
        for first in range(0, len(slots), REANALYSED_TOGETHER):
            some = slots[first : first + REANALYSED_TOGETHER]
            result = planner.search(self.replay.history(some, self._config.model.context), self._own_rng)
            self._reanalysed.append(ReanalysedTargets(some, result.policies, result.sampled_actions))
            self.replay.replace_targets(self._reanalysed[-1])
            yield None

    def _share_targets(self) -> Loop:
        mine, self._reanalysed = self._reanalysed, []
        if self.group.size > 1:
            for all_targets in (yield from self.group.gather(mine)):
                for targets in all_targets:
                    self.replay.replace_targets(targets)

    def _record(self, job: Job, **values: float | None) -> None:
        if self.place == 0:
            job.metrics.record(**{f"{self.task.id}/{name}": v for name, v in values.items() if v is not None})
