"""How each method turns the collectors' messages into updates. `learn` returns when new orders are due."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import NDArray

from hpcrl.robot import ppo, sac
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import network_inputs, standardisation
from hpcrl.robot.networks import Backend, Weights, named
from hpcrl.robot.protocol import Orders, Transitions
from hpcrl.robot.replay import Replay
from hpcrl.robot.start import Start
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop

ROWS_IN_A_TURN = 4096  # Sampled together, and learnt from between two yields.


class OffPolicy:
    """Each step earns updates, and no message is read while one is owed. That holds the collectors back."""

    def __init__(self, job: Job, begun: Start) -> None:
        config, model = begun.config, begun.model
        self._job, self._config, self._settings, self._rng = job, config, config.sac, job.random_stream()
        self._inputs, self._actions = named(model.weights, "input."), flatdim(model.action_space)
        self._learner = sac.Sac(model.weights, config.sac, Backend.of(job.device))
        self._replay = Replay(config.sac.buffer, flatdim(model.observation_space), self._actions, begun.goals)
        share = config.sac.relabelled if config.sac.hindsight else 0
        self._relabelled = config.sac.batch * share // (share + 1)
        self._owed = 0.0
        if saved := job.saved():
            self._learner.restore(saved[0]["learner"])
            self._replay.restore(job.chunks, saved[0])
            self._owed = saved[0]["updates_owed"]

    def orders(self) -> Orders:
        knows_nothing = not (self._job.counters.updates or self._config.run.init_from)
        return Orders(None if knows_nothing else self._learner.policy_weights() | self._inputs)

    def learn(self) -> Loop:
        job = self._job
        while not job.stopping:
            if self._owed >= 1 and len(self._replay):
                self._update(min(int(self._owed), max(1, ROWS_IN_A_TURN // self._settings.batch)))
                yield None
                if self._owed < 1:
                    return
            elif message := next(job.received(Transitions), None):
                self._replay.add(message)
                job.advance(steps=message.rewards.size)
                warm_up = 0 if job.counters.updates else self._settings.warm_up
                earning = min(message.rewards.size, max(0, job.counters.steps - warm_up))
                self._owed += earning * self._settings.updates_per_step
                yield None
            else:
                yield IDLE

    def weights(self) -> Weights:
        return self._learner.weights() | self._inputs

    def state(self) -> Tree:
        return {
            "learner": self._learner.state(),
            "updates_owed": self._owed,
            **self._replay.state(self._job.chunks),
        }

    def _update(self, count: int) -> None:
        job, size = self._job, self._settings.batch
        if _should_standardise(job, self._config):
            self._inputs = standardisation(self._replay.observations())
        sampled = self._replay.sample(count, size, self._relabelled, self._rng)
        rows = {name: column.reshape(count, size, *column.shape[1:]) for name, column in sampled.items()}
        batches = zip(
            network_inputs(rows["observations"], self._inputs),
            rows["actions"].mT,
            rows["rewards"],
            network_inputs(rows["next_observations"], self._inputs),
            rows["terminated"],
            strict=True,
        )
        noises = self._rng.standard_normal((count, 2, self._actions, size), np.float32)
        for batch, noise in zip(batches, noises, strict=True):
            _record_update(job, "sac", self._learner.update, sac.Batch(*batch), noise)
        self._owed -= count
        job.metrics.record(replay_size=len(self._replay))


class OnPolicy:
    """Every collector plays one rollout with the same weights, and then waits for the updates."""

    def __init__(self, job: Job, begun: Start) -> None:
        config, model = begun.config, begun.model
        self._job, self._config, self._settings, self._rng = job, config, config.ppo, job.random_stream()
        self._inputs = named(model.weights, "input.")
        self._learner = ppo.Ppo(model.weights, config.ppo, Backend.of(job.device))
        envs = job.count("collector") * config.collector.envs
        self._steps = config.ppo.rollout * envs
        numbers = (
            6 * flatdim(model.observation_space)
            + 4 * flatdim(model.action_space)
            + 4 * sum(config.ppo.hidden)
        )
        require_memory(4 * numbers * self._steps, f"ppo.rollout={config.ppo.rollout} in {envs} environments")
        if saved := job.saved():
            self._learner.restore(saved[0]["learner"])

    def orders(self) -> Orders:
        return Orders(self._learner.policy_weights() | self._inputs, self._settings.rollout)

    def learn(self) -> Loop:
        job, size, steps = self._job, self._settings.batch, 0
        messages: dict[int, list[Transitions]] = defaultdict(list)
        while steps < self._steps:
            if job.stopping:
                return
            if message := next(job.received(Transitions), None):
                messages[message.collector].append(message)
                steps += message.rewards.size
            yield None if message else IDLE
        whole = self._whole_batch(messages)
        orders = (self._rng.permutation(steps) for _ in range(self._settings.epochs))
        for chosen in (order[first : first + size] for order in orders for first in range(0, steps, size)):
            _record_update(
                job, "ppo", self._learner.update, ppo.Batch(*(part[..., chosen] for part in whole))
            )
            yield None
            if job.stopping:
                break
        job.advance(steps=steps)  # Only now, or the budget would end the run before it had learnt from them.

    def weights(self) -> Weights:
        return self._learner.weights() | self._inputs

    def state(self) -> Tree:
        return {"learner": self._learner.state()}

    def _whole_batch(self, messages: Mapping[int, list[Transitions]]) -> ppo.Batch:
        def column(name: str) -> NDArray[Any]:
            """[rollout, all environments, ...]"""
            return np.hstack(
                [np.concatenate([getattr(m, name) for m in messages[c]]) for c in sorted(messages)]
            )

        def flat(name: str) -> NDArray[np.float32]:
            return column(name).reshape(self._steps, -1)

        if _should_standardise(self._job, self._config):
            self._inputs = standardisation(flat("observations"))
        learner, rewards, actions = self._learner, column("rewards"), flat("actions").T
        observations = network_inputs(flat("observations"), self._inputs)
        values = learner.values(observations)
        advantages = ppo.advantages(
            rewards,
            values.reshape(rewards.shape),
            learner.values(network_inputs(flat("next_observations"), self._inputs)).reshape(rewards.shape),
            column("terminated"),
            column("truncated"),
            discount=self._settings.discount,
            lam=self._settings.gae_lambda,
        ).ravel()
        log_probabilities = learner.log_probabilities(observations, actions)
        return ppo.Batch(observations, actions, log_probabilities, advantages, advantages + values)


def _should_standardise(job: Job, config: RobotConfig) -> bool:
    return bool(config.observation.standardise) and not (job.counters.updates or config.run.init_from)


def _record_update(job: Job, method: str, update: Callable[..., dict[str, float]], *arguments: Any) -> None:
    with np.errstate(all="ignore"):
        readings = update(*arguments)
    if not math.isfinite(sum(readings.values())):
        raise Fault(f"the loss is non-finite at update {job.counters.updates + 1}. Lower {method}.rate.")
    job.metrics.average(**readings)
    job.advance(updates=1)
