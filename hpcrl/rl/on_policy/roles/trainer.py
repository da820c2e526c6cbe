"""The trainer role: an update for each batch of rollouts, alone or with other trainers."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpcrl.nn.encoders import sees_differences
from hpcrl.rl.evaluation.evaluator import EvalRequests
from hpcrl.rl.learning.normaliser import REWARD_SCALE, Normaliser
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.learning.replay import Replay
from hpcrl.rl.on_policy.networks import compiled
from hpcrl.rl.on_policy.roles.protocol import ActorAssignment, PolicyUpdate, first_version
from hpcrl.rl.on_policy.rollouts import Rollout, require_memory_for
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import say
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps

SAMPLES_PER_TURN = 2048  # A compiled network is through so many in about a millisecond.
Q_RETURN_SIZE = 10.0  # With smaller returns, each of Adam's steps would outweigh the gaps between Q-values.


class Trainer:
    def __init__(self, job: Job, setup: Setup) -> None:
        self._job, self._setup, model, run = job, setup, setup.model, setup.config.run
        assignment = self._assignment = ActorAssignment.of(job, setup)
        self._actors = assignment.actors_of(job.index)
        self._share = assignment.share_of(job.index)
        self._averages = setup.trainer.combine == "average" and assignment.trainers > 1
        # While all trainers hold one model, a tree of relays spreads it faster than they could themselves.
        has_many_readers = assignment.actors > assignment.trainers or job.count("inference") > 0
        self._broadcasts = has_many_readers and not self._averages
        self._version = first_version(job)
        rollouts = len(assignment.batch(job.index, self._version))
        require_memory_for(rollouts, assignment.games, setup.actor.rollout, model.spaces)
        self._learner = self._make_learner()
        self._training = self._learner.training
        self._eval_requests = EvalRequests(job, setup.config.eval, self._training.arrays)
        self._waiting: dict[int, Rollout] = {}  # By number.
        self._pending_actors: set[int] = set()  # Their queues had no room for the newest weights.
        self._largest_lag, self._has_met_masks = 0, model.spaces.masked
        saved = job.saved()
        self._normaliser = Normaliser(
            self._training.normalisation,
            model.spaces.parts,
            saved[0]["normaliser"] if saved else None,
            is_pretrained=bool(run.init_from),
        )
        self._standardises = Architecture.of(model).normalised
        self._is_screen = list(map(sees_differences, model.spaces.parts, Architecture.of(model).encoders))
        self._replay = Replay.of(setup.learning, model.spaces, setup.frames, self._share)
        if not self._standardises and setup.learning.rate:
            self._normaliser.see_all_inputs()
        for name in setup.learning.unused() if job.index == 0 else ():
            say(f"warning: learning.{name} does nothing with learning.method={setup.learning.method}.")
        if saved:
            state = saved[job.index % len(saved) if self._averages else 0]
            self._training.restore(state["optimiser"])
            if job.resumes_exactly:
                self._waiting = {int(key): Rollout(**fields) for key, fields in state["waiting"].items()}

    def _make_learner(self) -> Learner:
        job, setup, run = self._job, self._setup, self._setup.config.run
        keep_freed_memory()
        # Trainers that sum their gradients must all hold them alike, whatever their own devices are.
        device = "cuda" if any(job.gpus_of(job.role)) else job.device
        threads = job.threads if job.group.size == 1 else 1
        needs_torch = (
            setup.learning.has_own_method or setup.learning.method == "pqn" or run.all_reduce == "gloo"
        )
        self._is_compiled = compiled.suits(setup.model, device, threads) and not needs_torch
        if not self._is_compiled:
            import torch

            torch.manual_seed(int(job.random_stream("torch").integers(2**63)))  # For a user's dropout.
        return Learner(
            setup.model,
            setup.learning,
            compiled=self._is_compiled,
            device=job.device,
            threads=job.threads,
            by_minibatch=bool(setup.minibatch_size),
        )

    def run(self) -> Loop:
        training = self._train_by_averaging() if self._averages else self._train_by_all_reduce()
        if not self._is_compiled:
            from hpcrl.nn.distributed import data_parallel

            training = data_parallel(self._job, self._setup.config.run, training)
        yield from training
        if self._job.index == 0:
            self._eval_requests.send_last()

    def state(self) -> Tree:
        state: Tree = {}
        if self._job.index == 0:
            model = self._setup.model.with_arrays(self._training.arrays())
            model = replace(model, tasks=[replace(model.spaces, masked=self._has_met_masks)])
            state = {"model": model.tree(), "normaliser": self._normaliser.state(), "version": self._version}
        if self._job.index == 0 or self._averages:
            state["optimiser"] = self._training.state()
        if self._job.alone:
            state["waiting"] = {str(number): vars(rollout) for number, rollout in self._waiting.items()}
        return state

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
                self._add_statistics(rollouts)
                yield from self._normaliser.merge(job.group)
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
                self._add_statistics(rollouts)
                yield from self._update(rollouts, Group(), 1.0, job.progress, job.counters.updates)
            if not rollouts or self._version % self._setup.trainer.average_every == 0:
                stop, total_steps = yield from job.group.sum(np.array([not rollouts, steps], np.int64))
                yield from self._training.average(job.group, with_parameters=True)
                yield from self._normaliser.merge(job.group)
                self._normalise()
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

    def _update(
        self, rollouts: Sequence[Rollout], group: Group, share: float, progress: float, earlier: int
    ) -> Loop:
        """Take the method's optimiser steps on a batch, together with `group`, and log their statistics.

        earlier: the run's updates so far.
        """
        job, setup, learner = self._job, self._setup, self._learner
        if not (setup.minibatch_size and self._version):
            self._normalise()
        rng = functools.partial(seeds.stream, setup.config.run.seed, "minibatches", job.index, self._version)
        minibatches, updates = self._minibatches(len(rollouts)), 0
        size = sum(rollout.valid.size for rollout in rollouts) / minibatches
        per_turn = math.ceil(SAMPLES_PER_TURN / size) if self._is_compiled else 1
        batch = rollouts
        if self._replay:
            draws = seeds.stream(setup.config.run.seed, "replay", job.index, self._version)
            batch = self._replay.with_earlier(rollouts, draws)
        for statistics in learner.gradients(batch, share, minibatches, rng):
            if updates and updates % per_turn == 0:
                yield None
            yield from self._training.sum_gradients(group)
            job.metrics.average(**statistics, **learner.step(progress))
            updates += 1
            if setup.minibatch_size and earlier + updates == setup.config.run.updates:
                break
        yield from self._training.average(group, with_parameters=False)
        if setup.minibatch_size and not setup.min_variance:
            self._normalise()
        lags = [self._version - rollout.version for rollout in rollouts]
        self._largest_lag = max(self._largest_lag, *lags)
        job.metrics.average(lag=sum(lags) / len(lags))
        if job.index == 0:
            reward_scale = self._training.normalisation[REWARD_SCALE].item()
            job.metrics.record(largest_lag=self._largest_lag, reward_scale=reward_scale)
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

    def _add_statistics(self, rollouts: Sequence[Rollout]) -> None:
        spaces = self._setup.model.spaces
        for rollout in rollouts:
            self._has_met_masks |= rollout.masks is not None  # They may begin after the reset.
            if rollout.return_moments is not None:
                self._normaliser.add_rewards(rollout.return_moments)
            if self._standardises:
                # For the mean screen, a rollout's other steps show much the same as its last.
                observed = rollout.observed(slice(-2, -1) if all(self._is_screen) else slice(-1), spaces)
                parts = zip(spaces.parts, spaces.split(observed), self._is_screen, strict=True)
                self._normaliser.add_observations(
                    [own[-1] if is_screen else own.reshape(-1, *part.shape) for part, own, is_screen in parts]
                )

    def _normalise(self) -> None:
        """Bring the model's normalisation up to date, unless a rate of 0 freezes the model."""
        setup = self._setup
        if not setup.learning.rate:
            return
        if setup.learning.normalise_returns:
            self._normaliser.scale_rewards(Q_RETURN_SIZE if setup.learning.method == "pqn" else 1.0)
        else:
            self._training.normalisation[REWARD_SCALE][:] = 1
        if self._standardises and not (setup.min_variance and setup.config.run.init_from):
            self._normaliser.standardise(setup.min_variance)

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
    return sum(int(np.count_nonzero(rollout.valid)) for rollout in rollouts)
