"""The evaluator role: score the newest weights on games of its own, and keep the best."""

import math
from collections.abc import Callable

from hpcrl.actor_critic import evaluation
from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.games import Spaces
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.protocol import Candidate
from hpcrl.rl.scores import last_chance, record_summary
from hpcrl.runtime.errors import close_or_warn
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Evaluator:
    """A turn is a quarter of a rollout's steps, so an actor on the same rank hardly waits for it."""

    def __init__(self, job: Job, config: ActorCriticConfig) -> None:
        self._job, self._config = job, config
        first, count = evaluation.first_seed(config, "evaluator"), evaluation.episode_count(config)
        self._seeds = range(first, first + count)
        self._games = evaluation.games_for(config, count, job.threads)
        self._model = starting_model(job, config, Spaces.of(self._games))
        self._conditions = repr((config.env.options, self._seeds, config.eval.max_steps))
        self._best: Tree = self._model.tree() | {"version": 0, "steps": 0, "score": None}
        self._newest: Candidate | None = None
        self._rescore = False
        if saved := job.saved():
            self._best = saved[0]["best"]
            self._rescore = self._best["score"] is not None and saved[0]["conditions"] != self._conditions

    def run(self) -> Loop:
        job, config = self._job, self._config
        job.save_best(self._best)
        while True:
            self._read_offers()
            candidate, self._newest = self._newest, None
            if candidate and candidate.last:
                break
            if candidate:
                yield from self._consider(candidate, give_up=lambda: job.stopping)
            yield IDLE
        seconds = config.eval.last_seconds if candidate.finished else 0
        yield from self._consider(
            candidate, last_chance(job, config.run, seconds, advice="Raise eval.last_seconds.")
        )
        close_or_warn(self._games)

    def state(self) -> Tree:
        return {"best": self._best, "conditions": "" if self._rescore else self._conditions}

    def _read_offers(self) -> None:
        self._newest = [self._newest, *self._job.received(Candidate)][-1]

    def _consider(self, candidate: Candidate, give_up: Callable[[], bool]) -> Loop:
        if self._rescore:  # Its old score is from other games, and cannot be compared with new ones.
            best = self._best
            yield from self._score(Candidate(best["version"], best["steps"], best["weights"]), give_up)
        elif self._best["score"] is None:  # Until something has a score, the newest is the best guess.
            self._keep(candidate, None)
        yield from self._score(candidate, give_up)

    def _score(self, candidate: Candidate, give_up: Callable[[], bool]) -> Loop:
        if give_up():
            return
        self._model.set_weights(candidate.weights)
        episodes: list[evaluation.Episode] = []
        choose, max_steps = self._model.greedy_actions, self._config.eval.max_steps
        turn = math.ceil(self._config.actor.rollout / 4)
        playing = evaluation.play_episodes(choose, self._games, self._seeds, max_steps, self._config.env.id)
        for step, ended in enumerate(playing):
            episodes += ended
            if step % turn == 0:
                yield None
                self._read_offers()
                if give_up():
                    return
        summary = evaluation.summarise(episodes)
        if self._rescore or self._best["score"] is None or summary["score"] >= self._best["score"]:
            self._keep(candidate, summary["score"])
            self._rescore = False
        summary |= {"version": candidate.version, "steps": candidate.steps, "best": self._best["score"]}
        record_summary(self._job.metrics, summary)

    def _keep(self, candidate: Candidate, score: float | None) -> None:
        origin = {"version": candidate.version, "steps": candidate.steps, "score": score}
        self._best = {"spaces": self._model.spaces.tree(), "weights": candidate.weights, **origin}
        self._job.save_best(self._best)
