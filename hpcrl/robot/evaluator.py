"""The evaluator role: score the newest weights on episodes of its own, and keep the best."""

import contextlib
from collections.abc import Callable

from hpcrl.rl.scores import last_chance, record_summary
from hpcrl.robot import evaluation
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import Player
from hpcrl.robot.protocol import Candidate
from hpcrl.robot.start import start
from hpcrl.runtime.errors import DamagedFile, close_or_warn
from hpcrl.runtime.job import Job
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Evaluator:
    def __init__(self, job: Job, config: RobotConfig) -> None:
        begun = start(job, config)
        self._job, self._config, self._env, self._model = job, config, begun.env, begun.model
        first, count = evaluation.first_seed(config, "evaluator"), begun.config.eval.selection_episodes
        assert count
        self._seeds = range(first, first + count)
        self._conditions = repr(
            (config.env.options, config.env.max_steps, self._seeds, config.eval.max_steps)
        )
        self._best = self._tree(Candidate(0, 0, self._model.weights), None)
        if saved := job.saved():
            self._best = saved[0]["best"]
        elif job.saved("trainer"):  # Its environment failed, so it saved no state.
            with contextlib.suppress(DamagedFile):
                self._best = storage.read(job.directory / "best.h5")["model"]

    def run(self) -> Loop:
        job, config = self._job, self._config
        job.save_best(self._best)
        while not ((candidate := job.newest(Candidate)) and candidate.last):
            if candidate:
                yield from self._consider(candidate, give_up=lambda: job.stopping)
            yield IDLE
        seconds = config.eval.last_seconds if candidate.finished else 0
        yield from self._consider(
            candidate, last_chance(job, config.run, seconds, advice="Raise eval.last_seconds.")
        )
        close_or_warn(self._env)

    def state(self) -> Tree:
        return {"best": self._best}

    def _consider(self, candidate: Candidate, give_up: Callable[[], bool]) -> Loop:
        best = self._best
        if best["score"] is None:  # Until something has a score, the newest is the best guess.
            self._keep(candidate, None)
        elif best["conditions"] != self._conditions:  # Its score is from other episodes.
            yield from self._score(Candidate(best["updates"], best["steps"], best["weights"]), give_up)
        yield from self._score(candidate, give_up)

    def _score(self, candidate: Candidate, give_up: Callable[[], bool]) -> Loop:
        player, episodes = Player(self._model.with_weights(candidate.weights)), []
        for seed in self._seeds:
            playing = evaluation.play(self._env, player, seed, self._config)
            try:
                while not give_up():
                    yield next(playing)
                return
            except StopIteration as end:
                episodes.append(end.value)
        summary, best = evaluation.summarise(episodes), self._best
        if (
            best["score"] is None
            or best["conditions"] != self._conditions
            or summary["score"] > best["score"]
        ):
            self._keep(candidate, summary["score"])
        summary |= {"version": candidate.updates, "steps": candidate.steps, "best": self._best["score"]}
        record_summary(self._job.metrics, summary)

    def _keep(self, candidate: Candidate, score: float | None) -> None:
        self._best = self._tree(candidate, score)
        self._job.save_best(self._best)

    def _tree(self, candidate: Candidate, score: float | None) -> Tree:
        origin = {"updates": candidate.updates, "steps": candidate.steps, "conditions": self._conditions}
        return self._model.with_weights(candidate.weights).tree() | origin | {"score": score}
