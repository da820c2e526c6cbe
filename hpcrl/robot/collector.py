"""The collector role: step some environments with the newest policy, and send the trainer what happened."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import NDArray

from hpcrl.envs import spaces
from hpcrl.envs.checks import require_finite
from hpcrl.robot import panda, task
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import Policy
from hpcrl.robot.protocol import Orders, Transitions
from hpcrl.robot.start import start
from hpcrl.robot.wrappers import SEED_LIMIT
from hpcrl.runtime.errors import close_or_warn
from hpcrl.runtime.job import QUEUE_LIMIT, Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Collector:
    """It saves nothing: after a resume, it begins new episodes."""

    def __init__(self, job: Job, config: RobotConfig) -> None:
        begun = start(job, config)
        model, count = begun.model, config.collector.envs
        self._job, self._config, self._rng = job, config, job.random_stream()
        message_bytes = 8 * config.collector.steps * flatdim(model.observation_space)
        each = panda.SIMULATION_BYTES * panda.is_panda(begun.env) + 2 * QUEUE_LIMIT * message_bytes
        require_memory(count * each, f"collector.envs={count} with collector.steps={config.collector.steps}")
        self._envs = [begun.env]
        self._envs += [task.make_env(config, model.encoder, threads=job.threads) for _ in range(count - 1)]
        self._flatten, self._decode = (
            spaces.encoder(model.observation_space),
            spaces.decoder(model.action_space),
        )
        self._action_shape = count, flatdim(model.action_space)
        self._goal_size = begun.goals.columns.shape[1] if begun.goals else 0
        self._observations = np.zeros((count, flatdim(model.observation_space)), np.float32)
        self._ages, self._returns = np.zeros(count, np.int32), np.zeros(count)

    def run(self) -> Loop:
        job, policy, allowed = self._job, None, 0.0
        for index in range(len(self._envs)):
            self._reset(index)
        while not job.stopping:
            if orders := job.newest(Orders):
                policy, allowed = Policy(orders.weights) if orders.weights else None, orders.steps or math.inf
            if not allowed or not job.has_room(Transitions, "trainer"):
                yield IDLE
                continue
            message = self._blank_message(int(min(self._config.collector.steps, allowed)))
            for t in range(len(message.rewards)):
                self._step(message, t, policy)
                self._require_finite(message, t)
                yield None
                if job.stopping:
                    break
            else:
                job.send(message, "trainer")
                allowed -= len(message.rewards)
        for env in self._envs:
            close_or_warn(env)

    def state(self) -> Tree:
        return {}

    def _blank_message(self, steps: int) -> Transitions:
        def column(*shape: int, dtype: type = np.float32) -> NDArray[Any]:
            return np.empty((steps, len(self._envs), *shape), dtype)

        return Transitions(
            collector=self._job.index,
            observations=column(self._observations.shape[1]),
            actions=column(self._action_shape[1]),
            rewards=column(),
            next_observations=column(self._observations.shape[1]),
            terminated=column(dtype=bool),
            truncated=column(dtype=bool),
            ages=column(dtype=np.int32),
            achieved_goals=column(self._goal_size),
        )

    def _step(self, message: Transitions, t: int, policy: Policy | None) -> None:
        rng = self._rng
        message.observations[t], message.ages[t] = self._observations, self._ages
        message.actions[t] = (
            policy.sample(self._observations, rng) if policy else rng.uniform(-1, 1, self._action_shape)
        )
        for index, (env, action) in enumerate(zip(self._envs, self._decode(message.actions[t]), strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            message.next_observations[t, index] = self._observations[index] = self._flatten(observation)
            message.rewards[t, index] = reward
            message.terminated[t, index], message.truncated[t, index] = terminated, truncated
            if self._goal_size:
                message.achieved_goals[t, index] = info["achieved_goal"]
            self._ages[index] += 1
            self._returns[index] += reward
            if terminated or truncated:
                success = {"episode_success": bool(info["is_success"])} if "is_success" in info else {}
                self._job.metrics.average(
                    episode_return=self._returns[index], episode_length=self._ages[index], **success
                )
                self._reset(index)

    def _reset(self, index: int) -> None:
        observation, _ = self._envs[index].reset(seed=int(self._rng.integers(SEED_LIMIT)))
        self._observations[index] = self._flatten(observation)
        self._ages[index] = self._returns[index] = 0

    def _require_finite(self, message: Transitions, t: int) -> None:
        """One such number in the replay would spoil the run at every resume."""
        seen = np.hstack([message.observations[t], message.next_observations[t], message.achieved_goals[t]])
        require_finite(self._config.env.id, observations=seen, rewards=message.rewards[t])
