"""The trainer role: an update for each batch of rollouts, alone or with other trainers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcrl.nn.arrays import Weights
from hpcrl.rl.evaluation.evaluator import EvalRequests
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.on_policy.learning.training import PolicyTraining
from hpcrl.rl.on_policy.roles.protocol import ActorAssignment, PolicyUpdate, first_version
from hpcrl.rl.on_policy.rollouts import Rollout, require_memory_for
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import say
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps


class Trainer:
    message: Any = Rollout  # What the actors send. It has a `number`, a `version` and `steps`.

    def __init__(self, job: Job, setup: Setup) -> None:
        self._job, self._setup = job, setup
        assignment = self._assignment = ActorAssignment.of(job, setup)
        self._actors = assignment.actors_of(job.index)
        self._share = assignment.share_of(job.index)
        self._averages = setup.trainer.combine == "average" and assignment.trainers > 1
        # While all trainers hold one model, a tree of relays spreads it faster than they could themselves.
        has_many_readers = assignment.actors > assignment.trainers or job.count("inference") > 0
        self._broadcasts = has_many_readers and not self._averages
        self._version = first_version(job)
        rollouts = len(assignment.batch(job.index, self._version))
        for spaces in setup.model.tasks:
            require_memory_for(rollouts, assignment.games, setup.actor.rollout, spaces)
        keep_freed_memory()
        saved = job.saved()
        own = saved[job.index % len(saved) if self._averages else 0] if saved else {}
        self._training = self._make_training(own | {"normaliser": saved[0]["normaliser"]} if saved else None)
        self._eval_requests = EvalRequests(job, setup.config.eval, self._scored_arrays)
        waiting = own.get("waiting", {}) if job.resumes_exactly else {}
        self._waiting = {int(number): self.message(**fields) for number, fields in waiting.items()}
        self._pending_actors: set[int] = set()  # Their queues had no room for the newest weights.
        self._largest_lag = 0
        for name in setup.learning.unused() if job.index == 0 else ():
            say(f"warning: learning.{name} does nothing with learning.method={setup.learning.method}.")

    def _make_training(self, saved: Mapping[str, Any] | None) -> Any:
        """Return a `PolicyTraining`, or something with its methods."""
        return PolicyTraining(self._job, self._setup, self._share, saved)

    def run(self) -> Loop:
        training = self._train_by_averaging() if self._averages else self._train_by_all_reduce()
        if not self._training.is_compiled:
            from hpcrl.nn.distributed import data_parallel

            training = data_parallel(self._job, self._setup.config.run, training)
        yield from training
        if self._job.index == 0:
            self._eval_requests.send_last()

    def state(self) -> Tree:
        state: Tree = {}
        if self._job.index == 0:
            state = {"model": self._training.model().tree(), "version": self._version}
            state["normaliser"] = self._training.normaliser_state()
        if self._job.index == 0 or self._averages:
            state["optimiser"] = self._training.optimiser_state()
            if magnet := self._training.magnet_arrays():
                state["magnet"] = magnet
        if self._job.alone:
            state["waiting"] = {str(number): vars(rollout) for number, rollout in self._waiting.items()}
        return state

    def _scored_arrays(self) -> Weights:
        return self._training.magnet_arrays() or self._training.arrays()

    def _train_by_all_reduce(self) -> Loop:
        """Sum the gradients, so that the trainers step like one with all of their batches."""
        job = self._job
        while True:
            rollouts = yield from self._next_batch()
            # All go by the first trainer's counters, or the models would drift apart.
            counters = (job.progress, job.counters.updates) if job.index == 0 else (0, 0)
            own = [not rollouts, _valid_steps(rollouts), *counters]
            with job.inexact():
                stop, total_steps, progress, earlier = yield from job.group.sum(np.array(own, np.float64))
                if stop:
                    return
                self._training.add_statistics(rollouts)
                yield from self._training.merge_statistics(job.group)
                yield from self._update(rollouts, job.group, self._share, progress, int(earlier))
                job.advance(steps=total_steps)
            yield from self._share_weights()
            yield None

    def _train_by_averaging(self) -> Loop:
        """Step alone, and every few updates take the mean of the trainers' models."""
        job = self._job
        stop, steps = False, 0
        while not stop:
            rollouts = yield from self._next_batch()
            if rollouts:
                steps += _valid_steps(rollouts)
                self._training.add_statistics(rollouts)
                yield from self._update(rollouts, Group(), 1.0, job.progress, job.counters.updates)
            if not rollouts or self._version % self._setup.trainer.average_every == 0:
                stop, total_steps = yield from job.group.sum(np.array([not rollouts, steps], np.int64))
                yield from self._training.average(job.group)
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
            self._waiting |= {rollout.number: rollout for rollout in job.received(self.message)}
            if all(number in self._waiting for number in numbers):
                return [self._waiting.pop(number) for number in numbers]
            yield IDLE
        return []

    def _update(
        self, rollouts: Sequence[Rollout], group: Group, share: float, progress: float, earlier: int
    ) -> Loop:
        """Take the method's optimiser steps on a batch, together with `group`, and log their statistics.

        earlier: the run's updates so far.
        """
        job, setup = self._job, self._setup
        updates = yield from self._training.update(
            rollouts,
            group,
            share=share,
            version=self._version,
            minibatches=self._minibatches(len(rollouts)),
            progress=progress,
            is_last=lambda done: bool(setup.minibatch_size) and earlier + done == setup.config.run.updates,
        )
        lags = [self._version - rollout.version for rollout in rollouts]
        self._largest_lag = max(self._largest_lag, *lags)
        job.metrics.average(lag=sum(lags) / len(lags))
        if job.index == 0:
            job.metrics.record(largest_lag=self._largest_lag)
        self._version += 1
        job.advance(updates=updates if setup.minibatch_size else 1)

    def _minibatches(self, own_rollouts: int) -> int:
        """Return the minibatches of an epoch, which all trainers agree on."""
        setup = self._setup
        if not setup.minibatch_size:
            return setup.learning.minibatches
        sequences = round(own_rollouts / self._share) * self._assignment.games
        count = math.ceil(sequences * setup.actor.rollout / setup.minibatch_size)
        return (
            min(count, math.ceil(sequences / self._assignment.trainers))
            if Architecture.of(setup.model).memory
            else count
        )

    def _share_weights(self) -> Loop:
        """Send the weights to the actors and to the evaluator, whichever is due."""
        job = self._job
        if self._version % self._setup.actor.refresh == 0:
            if not self._broadcasts:
                self._pending_actors = set(self._actors)
                self._send_to_pending_actors()
            elif job.index == 0:
                job.publish(PolicyUpdate(self._version, self._training.arrays()), to=[self._setup.actor_role])
        if job.index == 0:
            yield from self._eval_requests.send_if_due()

    def _send_to_pending_actors(self) -> None:
        role = self._setup.actor_role
        for actor in list(self._pending_actors):
            if self._job.has_room(PolicyUpdate, role, actor):
                self._job.send(PolicyUpdate(self._version, self._training.arrays()), role, actor)
                self._pending_actors.remove(actor)


def _valid_steps(rollouts: Sequence[Rollout]) -> int:
    return sum(rollout.steps for rollout in rollouts)
