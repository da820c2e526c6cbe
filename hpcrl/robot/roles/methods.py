"""How SAC and PPO turn the collectors' transitions into updates.

In both, `learn` returns when the collectors should get a new policy.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.rl.learning.ppo import gae
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.learning import ppo, sac
from hpcrl.robot.learning.networks import Array, Backend, Weights
from hpcrl.robot.learning.normaliser import Normaliser
from hpcrl.robot.learning.replay import HindsightReplay
from hpcrl.robot.policy import network_inputs
from hpcrl.robot.protocol import PolicyUpdate, Transitions
from hpcrl.robot.roles.setup import Setup
from hpcrl.robot.tasks.point_shift import PointShift
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.scaling import grown
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop

ROWS_PER_TURN = 4096  # Sampled together, and learnt from between two yields.
REFRESH_UPDATES = 50  # Between changes of SAC's normalisation.
SAC_RETURN_SIZE = 10.0  # Large enough that the first entropy bonus does not drown the rewards.
RATIO_HALF_LIFE = 5000  # Steps.
FIRST_ROUND, SHORTEST_ROLLOUT = 2048, 32  # In steps. A shorter rollout cuts off too much of each advantage.


class OffPolicy:
    """SAC at a set replay ratio. No message is read while an update is pending, so collectors wait."""

    def __init__(self, job: Job, setup: Setup) -> None:
        config, model = setup.config, setup.model
        self._job, self._config, self._rng = job, config, job.random_stream()
        self._normaliser = _normaliser(job, setup, config.sac.discount or 0, SAC_RETURN_SIZE)
        self._backend = Backend.of(job.device, job.threads)
        self._learner = sac.Sac(model.weights, config.sac, self._backend)
        inputs, actions = model.spaces.input_shape[0], model.spaces.outputs
        shift = PointShift.measure(setup.env) if setup.goals and setup.goals.is_privileged else None
        self._replay = HindsightReplay(
            config.sac.buffer, inputs, actions, setup.goals, self._backend.device, shift
        )
        new_goals = config.sac.relabelled if config.sac.hindsight else 0
        self._relabelled_rows = config.sac.batch * new_goals // (new_goals + 1)
        self._pending_updates = 0.0
        if saved := job.saved():
            self._learner.restore(saved[0]["learner"])
            self._replay.restore(job.chunks, saved[0])
            self._pending_updates = saved[0]["updates_owed"]

    def policy_update(self) -> PolicyUpdate:
        if _is_untrained(self._job, self._config):
            return PolicyUpdate(None)
        return PolicyUpdate(self._learner.policy_weights() | self._normaliser.weights)

    def learn(self) -> Loop:
        job, settings = self._job, self._config.sac
        while not job.stopping:
            if self._pending_updates >= 1 and len(self._replay):
                self._update(min(int(self._pending_updates), max(1, ROWS_PER_TURN // settings.batch)))
                yield None
                if self._pending_updates < 1:
                    return
            elif message := next(job.received(Transitions), None):
                self._replay.add(message)
                self._normaliser.add(message)
                job.advance(steps=message.rewards.size)
                warm_up = 0 if job.counters.updates else settings.warm_up
                steps_after_warm_up = min(message.rewards.size, max(0, job.counters.steps - warm_up))
                self._pending_updates += steps_after_warm_up * self._updates_per_step()
                yield None
            else:
                yield IDLE

    def weights(self) -> Weights:
        return self._learner.weights() | self._normaliser.weights

    def state(self) -> Tree:
        replay = self._replay.state(self._job.chunks)
        own = {"learner": self._learner.state(), "normaliser": self._normaliser.state()}
        return own | {"updates_owed": self._pending_updates, **replay}

    def _update(self, count: int) -> None:
        """Make `count` updates, whose batches are sampled in one call."""
        job, size = self._job, self._config.sac.batch
        if _is_untrained(job, self._config):
            self._normaliser.begin(self._replay.observations())
        elif job.counters.updates % REFRESH_UPDATES < count:
            self._normaliser.refresh()
        sampled = self._replay.sample(count, size, self._relabelled_rows, self._rng)
        rows = {name: column.reshape(count, size, *column.shape[1:]) for name, column in sampled.items()}
        batches = zip(
            self._inputs(rows["observations"]),
            rows["actions"].mT,
            rows["rewards"] * self._normaliser.reward_scale,
            self._inputs(rows["next_observations"]),
            rows["terminated"],
            np.moveaxis(rows["privileged"], 1, -1) if "privileged" in rows else [None] * count,
            strict=True,
        )
        noises = self._rng.standard_normal((count, 2, rows["actions"].shape[2], size), np.float32)
        with np.errstate(all="ignore"):
            pairs = enumerate(zip(batches, noises, strict=True), job.counters.updates)
            updates = [self._learner.update(sac.Batch(*batch), noise, n) for n, (batch, noise) in pairs]
        for metrics in updates:  # Only now, so that a GPU never waits for the next update.
            _count_update(job, "sac", {name: float(value) for name, value in metrics.items()})
        self._pending_updates -= count
        job.metrics.record(replay_size=len(self._replay))

    def _inputs(self, observations: Array) -> Array:
        if not self._replay.on_device:
            return network_inputs(observations, self._normaliser.weights)
        weights = self._normaliser.weights
        shift, scale = (self._backend.array(weights[f"input.{name}"]) for name in ("shift", "scale"))
        limit = weights["input.limit"].item() if "input.limit" in weights else math.inf
        return ((observations - shift) * scale).clip(-limit, limit).mT

    def _updates_per_step(self) -> float:
        """Return the replay ratio. A young run has few steps to learn from, and an older needs new ones."""
        settings, steps = self._config.sac, self._job.counters.steps
        first, final = settings.updates_per_step, settings.final_updates_per_step or 0
        return final + (first - final) * 0.5 ** (steps / RATIO_HALF_LIFE)


class OnPolicy:
    """PPO. The collectors play one rollout each with the same weights, and then wait for the updates."""

    def __init__(self, job: Job, setup: Setup) -> None:
        config, model = setup.config, setup.model
        self._job, self._config, self._rng = job, config, job.random_stream()
        self._normaliser = _normaliser(job, setup, config.ppo.discount, 1.0)
        self._learner = ppo.Ppo(model.weights, config.ppo, Backend.of(job.device, job.threads))
        self._plan_round()
        floats = 6 * model.spaces.input_shape[0] + 4 * model.spaces.outputs + 4 * sum(config.ppo.hidden)
        require_memory(
            4 * floats * self._steps,
            f"ppo.rollout={self._rollout} in {self._steps // self._rollout} environments",
        )
        if saved := job.saved():
            self._learner.restore(saved[0]["learner"])

    def policy_update(self) -> PolicyUpdate:
        self._plan_round()
        return PolicyUpdate(
            self._learner.policy_weights() | self._normaliser.weights, self._rollout, self._collectors
        )

    def learn(self) -> Loop:
        job, steps = self._job, 0
        messages: dict[int, list[Transitions]] = defaultdict(list)
        while steps < self._steps:
            if job.stopping:
                return
            if message := next(job.received(Transitions), None):
                messages[message.collector].append(message)
                steps += message.rewards.size
            yield None if message else IDLE
        for collector in sorted(messages):  # In one order, whichever came first.
            for message in messages[collector]:
                self._normaliser.add(message)
        for minibatch in ppo.minibatches(self._whole_batch(messages), self._config.ppo, self._rng):
            with np.errstate(all="ignore"):
                metrics = self._learner.update(minibatch)
            _count_update(job, "ppo", metrics)
            yield None
            if job.stopping:
                break
        self._normaliser.refresh()  # Only now, since the round was played with the last one.
        job.advance(steps=steps)  # Any sooner, and the budget could end the run before these updates.

    def weights(self) -> Weights:
        return self._learner.weights() | self._normaliser.weights

    def state(self) -> Tree:
        return {"learner": self._learner.state(), "normaliser": self._normaliser.state()}

    def _plan_round(self) -> None:
        """Share the round's steps out. Collectors that would make the rollouts too short sit it out."""
        job, settings, envs = self._job, self._config.ppo, self._config.collector.envs
        total = settings.steps or grown(
            FIRST_ROUND, job.counters.steps, after=1e6, power=0.5, step=FIRST_ROUND
        )
        self._collectors = job.count("collector")
        if not settings.rollout:
            self._collectors = max(1, min(self._collectors, total // (SHORTEST_ROLLOUT * envs)))
        self._rollout = settings.rollout or math.ceil(total / (self._collectors * envs))
        self._steps = self._rollout * self._collectors * envs

    def _whole_batch(self, messages: Mapping[int, list[Transitions]]) -> ppo.Batch:
        """Join the collectors' rollouts, and add their advantages, returns and log probabilities."""

        def column(name: str) -> NDArray[Any]:
            """Return one field as [rollout, all environments, ...]."""
            rollouts = [[getattr(message, name) for message in messages[index]] for index in sorted(messages)]
            return np.hstack([np.concatenate(rollout) for rollout in rollouts])

        def flat(name: str) -> NDArray[np.float32]:
            return column(name).reshape(self._steps, -1)

        if _is_untrained(self._job, self._config):
            self._normaliser.begin(flat("observations"))
        learner, rewards, actions = self._learner, column("rewards"), flat("actions").T
        observations = network_inputs(flat("observations"), self._normaliser.weights)
        values = learner.values(observations)
        next_values = learner.values(network_inputs(flat("next_observations"), self._normaliser.weights))
        advantages = gae(
            rewards * self._normaliser.reward_scale,
            values.reshape(rewards.shape),
            next_values.reshape(rewards.shape),
            column("terminated"),
            column("truncated"),
            discount=self._config.ppo.discount,
            lam=self._config.ppo.gae_lambda,
        ).ravel()
        log_probs = learner.log_probs(observations, actions)
        return ppo.Batch(observations, actions, log_probs, advantages, advantages + values)


def _normaliser(job: Job, setup: Setup, discount: float, return_size: float) -> Normaliser:
    saved = next(iter(job.saved()), {}).get("normaliser")
    return Normaliser(setup.model.weights, setup.config, saved, discount=discount, return_size=return_size)


def _is_untrained(job: Job, config: RobotConfig) -> bool:
    return not (job.counters.updates or config.run.init_from)


def _count_update(job: Job, method: str, metrics: Mapping[str, float]) -> None:
    """Log an update's metrics and count it, or raise if it has diverged."""
    if not math.isfinite(sum(metrics.values())):
        raise Fault(f"the loss is non-finite at update {job.counters.updates + 1}. Lower {method}.rate.")
    job.metrics.average(**metrics)
    job.advance(updates=1)
