"""The evaluator whose episodes the workers' copies play."""

import itertools
import statistics
from typing import Any

from hpcrl.nn.arrays import Weights
from hpcrl.rl.asynchronous.protocol import EpisodeLength, EvalEnded, EvalEpisodes, EvalResult
from hpcrl.rl.episodes import Episode
from hpcrl.rl.evaluation.evaluator import Evaluator
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps


class RemoteEvaluator(Evaluator):
    """Begins an evaluation only if all of it is likely to fit in `eval.share`."""

    def __init__(self, job: Job, config: Any, model: Tree, seeds: range, worker_role: str) -> None:
        super().__init__(job, config, model, None, None, seeds, replace_ties=True)
        self._worker_role = worker_role
        self._turns = itertools.cycle(range(job.count(worker_role)))
        self._lengths: list[int] = []  # Of the last evaluation's episodes, or before that of training's.

    def run(self) -> Loop:
        yield from super().run()
        self._job.publish(EvalEnded(), to=[self._worker_role])

    def _is_within_share(self, training_steps: int) -> bool:
        if self._share is None:
            return True
        if not self._played:
            self._lengths += [message.steps for message in self._job.received(EpisodeLength)]
        if not self._lengths:
            return False
        expected = len(self._seeds) * min(statistics.fmean(self._lengths), self._config.eval.max_steps)
        return self._played + expected <= self._share * (training_steps - self._first_step)

    def _play(self, weights: Weights) -> Steps[list[Episode]]:
        job, is_closing = self._job, self._job.stopping
        shares: dict[int, list[int]] = {}
        for seed, worker in zip(self._seeds, self._turns, strict=False):
            shares.setdefault(worker, []).append(seed)
        for worker, seeds in shares.items():
            job.send(EvalEpisodes(weights, seeds, is_closing), self._worker_role, worker)
        episodes: dict[int, Episode] = {}
        while len(episodes) < len(self._seeds):
            yield IDLE
            for result in job.received(EvalResult):
                self._has_met_masks |= result.gave_masks
                if result.is_closing == is_closing:
                    episodes |= result.episodes
        self._lengths = [episode.steps for episode in episodes.values()]
        self._count(sum(self._lengths))
        return [episodes[seed] for seed in self._seeds]
