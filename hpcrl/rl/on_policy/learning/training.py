"""One policy in training: its learner, and the statistics that normalise its inputs and rewards."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hpcrl.nn.arrays import Weights
from hpcrl.nn.encoders import sees_differences
from hpcrl.rl.learning.normaliser import REWARD_SCALE, Normaliser
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.learning.magnet import Magnet
from hpcrl.rl.on_policy.learning.replay import Replay
from hpcrl.rl.on_policy.networks import compiled
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop, Steps

SAMPLES_PER_TURN = 2048  # A compiled network is through so many in about a millisecond.
Q_RETURN_SIZE = 10.0  # With smaller returns, each of Adam's steps would outweigh the gaps between Q-values.


class PolicyTraining:
    """share: this trainer's fraction of each batch. saved: its state in the checkpoint, if there is one."""

    def __init__(self, job: Job, setup: Setup, share: float, saved: Mapping[str, Any] | None) -> None:
        self._job, self._setup, model = job, setup, setup.model
        self._learner = self._make_learner()
        self._network = self._learner.training
        self._has_met_masks = model.spaces.masked
        self._normaliser = Normaliser(
            self._network.normalisation,
            model.spaces.parts,
            saved["normaliser"] if saved else None,
            is_pretrained=bool(setup.config.run.init_from),
        )
        self._standardises = Architecture.of(model).normalised
        self._is_screen = list(map(sees_differences, model.spaces.parts, Architecture.of(model).encoders))
        self._replay = Replay.of(setup.learning, model.spaces, setup.frames, share)
        if not self._standardises and setup.learning.rate:
            self._normaliser.see_all_inputs()
        if saved:
            self._network.restore(saved["optimiser"])
        if setup.learning.magnet_weight and setup.learning.method == "ppo":
            arrays = (saved or {}).get("magnet") or model.arrays
            self._learner.magnet = Magnet(self._make_learner().training, arrays)

    def arrays(self) -> Weights:
        return self._network.arrays()

    def magnet_arrays(self) -> Weights | None:
        return self._learner.magnet.arrays if self._learner.magnet else None

    def model(self) -> Model:
        model = self._setup.model.with_arrays(self.arrays())
        return replace(model, tasks=[replace(model.spaces, masked=self._has_met_masks)])

    def normaliser_state(self) -> Tree:
        return self._normaliser.state()

    def optimiser_state(self) -> Tree:
        return self._network.state()

    def add_statistics(self, rollouts: Sequence[Rollout]) -> None:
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

    def merge_statistics(self, group: Group) -> Loop:
        yield from self._normaliser.merge(group)

    def average(self, group: Group) -> Loop:
        """Give all trainers the mean of their models."""
        yield from self._network.average(group, with_parameters=True)
        yield from self._normaliser.merge(group)
        self._normalise()

    def update(
        self,
        rollouts: Sequence[Rollout],
        group: Group,
        *,
        share: float,
        version: int,
        minibatches: int,
        progress: float,
        is_last: Callable[[int], bool],
    ) -> Steps[int]:
        """Take the method's optimiser steps on a batch with `group`, log them, and return their number.

        is_last: tells whether to stop after so many.
        """
        job, setup, learner, updates = self._job, self._setup, self._learner, 0
        if not (setup.minibatch_size and version):
            self._normalise()
        rng = functools.partial(seeds.stream, setup.config.run.seed, "minibatches", job.index, version)
        size = sum(rollout.valid.size for rollout in rollouts) / minibatches
        per_turn = math.ceil(SAMPLES_PER_TURN / size) if self.is_compiled else 1
        if self._replay:
            draws = seeds.stream(setup.config.run.seed, "replay", job.index, version)
            rollouts = self._replay.with_earlier(rollouts, draws)
        learner.follow_schedule(progress)
        for statistics in learner.gradients(rollouts, share, minibatches, rng):
            if updates and updates % per_turn == 0:
                yield None
            yield from self._network.sum_gradients(group)
            job.metrics.average(**statistics, **learner.step(progress))
            updates += 1
            if is_last(updates):
                break
        yield from self._network.average(group, with_parameters=False)
        if setup.minibatch_size and not setup.min_variance:
            self._normalise()
        if learner.magnet:
            learner.magnet.follow(self.arrays(), version)
        if job.index == 0:
            job.metrics.record(reward_scale=self._network.normalisation[REWARD_SCALE].item())
        return updates

    def _make_learner(self) -> Learner:
        job, setup, run = self._job, self._setup, self._setup.config.run
        # Trainers that sum their gradients must all hold them alike, whatever their own devices are.
        device = "cuda" if any(job.gpus_of(job.role)) else job.device
        threads = job.threads if job.group.size == 1 else 1
        needs_torch = (
            setup.learning.has_own_method or setup.learning.method == "pqn" or run.all_reduce == "gloo"
        )
        self.is_compiled = compiled.suits(setup.model, device, threads) and not needs_torch
        if not self.is_compiled:
            import torch

            torch.manual_seed(int(job.random_stream("torch").integers(2**63)))  # For a user's dropout.
        return Learner(
            setup.model,
            setup.learning,
            compiled=self.is_compiled,
            device=job.device,
            threads=job.threads,
            by_minibatch=bool(setup.minibatch_size),
        )

    def _normalise(self) -> None:
        """Bring the model's normalisation up to date, unless a rate of 0 freezes the model."""
        setup = self._setup
        if not setup.learning.rate:
            return
        if setup.learning.normalise_returns:
            self._normaliser.scale_rewards(Q_RETURN_SIZE if setup.learning.method == "pqn" else 1.0)
        else:
            self._network.normalisation[REWARD_SCALE][:] = 1
        if self._standardises and not (setup.min_variance and setup.config.run.init_from):
            self._normaliser.standardise(setup.min_variance)
