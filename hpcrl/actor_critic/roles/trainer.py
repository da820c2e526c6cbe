"""The trainer role: an update for each batch of rollouts, alone or with other trainers."""

import functools
from collections.abc import Sequence

import numpy as np

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import describe_observations, spaces_of
from hpcrl.actor_critic.learning.learner import Learner
from hpcrl.actor_critic.learning.normaliser import Normaliser
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.roles.protocol import ActorAssignment, PolicyUpdate
from hpcrl.actor_critic.rollouts import Rollout, require_memory_for
from hpcrl.nn.distributed import all_reduce_gradients, all_reduce_mean, data_parallel
from hpcrl.rl.evaluator import EvalRequests
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps


class Trainer:
    def __init__(self, job: Job, config: ActorCriticConfig) -> None:
        self._job, self._config = job, config
        assignment = self._assignment = ActorAssignment(config, job.count("trainer"), job.count("actor"))
        self._actors = assignment.actors_of(job.index)
        self._share = assignment.share_of(job.index)
        self._averages = config.trainer.combine == "average" and assignment.trainers > 1
        # While all trainers hold one model, a tree of relays spreads it faster than they could themselves.
        has_many_readers = assignment.actors > assignment.trainers or job.count("inference") > 0
        self._broadcasts = has_many_readers and not self._averages
        spaces = spaces_of(config.env)
        require_memory_for(
            len(assignment.batch(job.index, job.counters.updates)), assignment.games, spaces, config.actor
        )
        self._model = starting_model(job, config, spaces)
        self._learner = Learner(self._model, config)
        self._eval_requests = EvalRequests(job, config.eval, self._model.weights)
        self._version = job.counters.updates
        self._waiting: dict[int, Rollout] = {}  # By number.
        self._pending_actors: set[int] = set()  # Their queues had no room for the newest weights.
        self._largest_lag = 0
        self._described = describe_observations(config.env) if job.index == 0 else {}
        saved = job.saved()
        self._normaliser = Normaliser(
            self._model,
            saved[0].get("normaliser") if saved else None,
            is_pretrained=bool(config.run.init_from),
        )
        if saved:
            state = saved[job.index % len(saved) if self._averages else 0]
            self._learner.optimiser.restore(state["optimiser"])
            if job.resumes_exactly:
                self._waiting = {int(key): Rollout(**fields) for key, fields in state["waiting"].items()}

    def run(self) -> Loop:
        training = self._train_by_averaging() if self._averages else self._train_by_all_reduce()
        yield from data_parallel(self._job, self._config.run, training)
        if self._job.index == 0:
            self._eval_requests.send_last()

    def state(self) -> Tree:
        state: Tree = {}
        if self._job.index == 0:
            state = {"model": self._described | self._model.tree(), "normaliser": self._normaliser.state()}
        if self._job.index == 0 or self._averages:
            state["optimiser"] = self._learner.optimiser.state()
        if self._job.alone:
            state["waiting"] = {str(number): vars(rollout) for number, rollout in self._waiting.items()}
        return state

    def _train_by_all_reduce(self) -> Loop:
        """Sum the gradients, so that the trainers step like one with all of their batches."""
        job = self._job
        while True:
            rollouts = yield from self._next_batch()
            # The rate follows the first trainer's progress, or the models would drift apart.
            own = [not rollouts, _valid_steps(rollouts), job.progress if job.index == 0 else 0]
            with job.inexact():
                stop, total_steps, progress = yield from job.group.sum(np.array(own, np.float64))
                if stop:
                    return
                self._normaliser.add(rollouts)
                yield from self._normaliser.merge(job.group)
                yield from self._update(rollouts, job.group, self._share, progress)
                job.advance(steps=total_steps)
            yield from self._share_weights()
            yield None

    def _train_by_averaging(self) -> Loop:
        """Step alone, and every few updates take the mean of the trainers' models."""
        job, learner = self._job, self._learner
        stop, steps = False, 0
        while not stop:
            rollouts = yield from self._next_batch()
            if rollouts:
                steps += _valid_steps(rollouts)
                self._normaliser.add(rollouts)
                yield from self._update(rollouts, Group(), 1.0, job.progress)
            if not rollouts or self._version % self._config.trainer.average_every == 0:
                stop, total_steps = yield from job.group.sum(np.array([not rollouts, steps], np.int64))
                yield from all_reduce_mean(job.group, [learner.optimiser.parameters, *learner.float_buffers])
                yield from self._normaliser.merge(job.group)
                self._normaliser.apply(self._config.learning)
                job.advance(steps=total_steps)
                steps = 0
            yield from self._share_weights()
            yield None

    def _next_batch(self) -> Steps[list[Rollout]]:
        """Wait for the rollouts of this update. Return none if the job stops first."""
        job = self._job
        numbers = self._assignment.batch(job.index, self._version)
        while not job.stopping:
            self._send_to_pending_actors()
            self._waiting |= {rollout.number: rollout for rollout in job.received(Rollout)}
            if all(number in self._waiting for number in numbers):
                return [self._waiting.pop(number) for number in numbers]
            yield IDLE
        return []

    def _update(self, rollouts: Sequence[Rollout], group: Group, share: float, progress: float) -> Loop:
        """Take the method's optimiser steps on a batch, together with `group`, and log their statistics."""
        job, learner = self._job, self._learner
        if any(rollout.masks is not None for rollout in rollouts):
            self._described["masked"] = True
        self._normaliser.apply(self._config.learning)
        rng = functools.partial(seeds.stream, self._config.run.seed, "minibatches", job.index, self._version)
        for number, statistics in enumerate(learner.gradients(rollouts, share, rng)):
            if number:
                yield None
            yield from all_reduce_gradients(group, learner.optimiser)
            job.metrics.average(**statistics)
            job.metrics.average(**learner.step(progress))
        yield from all_reduce_mean(group, learner.float_buffers)
        lags = [self._version - rollout.version for rollout in rollouts]
        self._largest_lag = max(self._largest_lag, *lags)
        job.metrics.average(lag=sum(lags) / len(lags))
        if job.index == 0:
            job.metrics.record(largest_lag=self._largest_lag, reward_scale=self._model.reward_scale.item())
        self._version += 1
        job.advance(updates=1)

    def _share_weights(self) -> Loop:
        """Send the weights to the actors and to the evaluator, whichever is due."""
        job = self._job
        if self._version % self._config.actor.refresh == 0:
            if not self._broadcasts:
                self._pending_actors = set(self._actors)
                self._send_to_pending_actors()
            elif job.index == 0:
                job.publish(PolicyUpdate(self._version, self._model.weights()), to=["actor"])
        if job.index == 0:
            yield from self._eval_requests.send_if_due()

    def _send_to_pending_actors(self) -> None:
        for actor in list(self._pending_actors):
            if self._job.has_room(PolicyUpdate, "actor", actor):
                self._job.send(PolicyUpdate(self._version, self._model.weights()), "actor", actor)
                self._pending_actors.remove(actor)


def _valid_steps(rollouts: Sequence[Rollout]) -> int:
    return sum(int(np.count_nonzero(rollout.valid)) for rollout in rollouts)
