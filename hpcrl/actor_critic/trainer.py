"""The trainer role: one optimiser step for each batch of rollouts, alone or with other trainers."""

import time
from collections.abc import Sequence

import numpy as np

from hpcrl.actor_critic.actor import require_room_for
from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.games import spaces_of
from hpcrl.actor_critic.learner import Learner, average_over
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.protocol import Candidate, Policy, Rollout, Teams
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps


class Trainer:
    def __init__(self, job: Job, config: ActorCriticConfig) -> None:
        self._job, self._config = job, config
        teams = Teams(job.count("trainer"), job.count("actor"), config.trainer.rollouts)
        self._actors, self._batch = teams.actors_of(job.index), teams.batch_of(job.index)
        self._share = teams.share_of(job.index)
        self._averages = config.trainer.combine == "average" and teams.trainers > 1
        # While all trainers hold one model, a tree of relays spreads it faster than they could themselves.
        self._broadcasts = not self._averages and teams.actors > teams.trainers
        spaces = spaces_of(config.env)
        require_room_for(self._batch, spaces, config)
        self._model = starting_model(job, config, spaces)
        self._learner = Learner(self._model, config)
        self._version = job.counters.updates
        self._waiting: dict[int, Rollout] = {}
        self._owed: set[int] = set()  # Actors whose queue had no room for the newest weights.
        self._largest_lag, self._offer_at = 0, time.monotonic() + config.eval.every_seconds
        if saved := job.saved():
            state = saved[job.index % len(saved) if self._averages else 0]
            self._learner.optimiser.restore(state["optimiser"])
            if job.resumes_exactly:
                self._waiting = {int(key): Rollout(**fields) for key, fields in state["waiting"].items()}

    def run(self) -> Loop:
        yield from self._learn_apart() if self._averages else self._learn_as_one()
        if self._job.index == 0:
            while not self._job.has_room(Candidate, "evaluator"):
                yield IDLE
            self._offer(last=True, finished=self._job.progress >= 1)

    def state(self) -> Tree:
        state: Tree = {"model": self._model.tree()} if self._job.index == 0 else {}
        if self._job.index == 0 or self._averages:
            state["optimiser"] = self._learner.optimiser.state()
        if self._job.alone:
            state["waiting"] = {str(number): vars(rollout) for number, rollout in self._waiting.items()}
        return state

    def _learn_as_one(self) -> Loop:
        """Sum the gradients, so that the trainers step like one with all of their batches."""
        job, learner = self._job, self._learner
        while True:
            rollouts = yield from self._next_batch()
            steps = self._add_gradient(rollouts, self._share) if rollouts else 0
            # The rate follows the first trainer's progress, or the models would drift apart.
            mine = np.array([not rollouts, steps, job.progress if job.index == 0 else 0], np.float64)
            stop, steps, progress = yield from job.group.sum(mine)
            if stop:
                return
            yield from learner.optimiser.sum_gradient(job.group)
            yield from average_over(job.group, learner.float_buffers)
            self._step(progress)
            job.advance(steps=steps)
            self._hand_out()
            yield None

    def _learn_apart(self) -> Loop:
        """Step alone, and meet every few updates to take the mean of the models."""
        job, learner = self._job, self._learner
        stop = steps = 0
        while not stop:
            if rollouts := (yield from self._next_batch()):
                steps += self._add_gradient(rollouts, 1.0)
                self._step(job.progress)
            if not rollouts or self._version % self._config.trainer.average_every == 0:
                stop, everyones_steps = yield from job.group.sum(np.array([not rollouts, steps], np.int64))
                yield from average_over(job.group, [learner.optimiser.parameters, *learner.float_buffers])
                job.advance(steps=everyones_steps)
                steps = 0
            self._hand_out()
            yield None

    def _next_batch(self) -> Steps[list[Rollout]]:
        """Wait for the rollouts of this update. Return none if the job stops first."""
        job = self._job
        numbers = range(self._version * self._batch, (self._version + 1) * self._batch)
        while not job.stopping:
            self._send_owed()
            self._waiting |= {rollout.number: rollout for rollout in job.received(Rollout)}
            if all(number in self._waiting for number in numbers):
                return [self._waiting.pop(number) for number in numbers]
            yield IDLE
        return []

    def _add_gradient(self, rollouts: Sequence[Rollout], share: float) -> int:
        """Return how many steps it learnt from."""
        lags = [self._version - rollout.version for rollout in rollouts]
        self._largest_lag = max(self._largest_lag, *lags)
        self._job.metrics.average(**self._learner.add_gradient(rollouts, share), lag=sum(lags) / len(lags))
        if self._job.index == 0:
            self._job.metrics.record(largest_lag=self._largest_lag)
        return sum(int(np.count_nonzero(rollout.valid)) for rollout in rollouts)

    def _step(self, progress: float) -> None:
        self._job.metrics.average(**self._learner.step(progress))
        self._version += 1
        self._job.advance(updates=1)

    def _hand_out(self) -> None:
        job = self._job
        if self._version % self._config.actor.refresh == 0:
            if not self._broadcasts:
                self._owed = set(self._actors)
                self._send_owed()
            elif job.index == 0:
                job.publish(Policy(self._version, self._model.weights()), to=["actor"])
        if job.index == 0 and time.monotonic() >= self._offer_at and job.has_room(Candidate, "evaluator"):
            self._offer()

    def _send_owed(self) -> None:
        for actor in [actor for actor in self._owed if self._job.has_room(Policy, "actor", actor)]:
            self._job.send(Policy(self._version, self._model.weights()), "actor", actor)
            self._owed.remove(actor)

    def _offer(self, **ending: bool) -> None:
        candidate = Candidate(self._version, self._job.counters.steps, self._model.weights(), **ending)
        self._job.send(candidate, "evaluator")
        self._offer_at = time.monotonic() + self._config.eval.every_seconds
