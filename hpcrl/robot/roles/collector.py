"""The collector role: step some environments with the newest policy, and send the trainer the transitions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.checks import require_finite
from hpcrl.envs.closing import closing_on_error
from hpcrl.rl.learning.stagnation import StagnationWarning
from hpcrl.rl.policy import Policy
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.policy import GaussianPolicy, UniformPolicy
from hpcrl.robot.protocol import PolicyUpdate, Transitions
from hpcrl.robot.roles.setup import set_up
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.wrappers import SEED_LIMIT
from hpcrl.runtime.job import QUEUE_LIMIT, Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.scaling import in_flight
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop

FIRST_MESSAGES, STEPS_PER_STEP_IN_FLIGHT = 8, 50


class Collector:
    """After a resume, it begins new episodes."""

    def __init__(self, job: Job, config: RobotConfig) -> None:
        self._job, self._config, self._rng = job, config, job.random_stream()
        count, steps = config.collector.envs, config.collector.steps
        setup = set_up(job, config)
        with closing_on_error(setup.env):
            env_bytes = 2 * QUEUE_LIMIT * 8 * steps * setup.model.spaces.input_shape[0]
            if panda.is_panda(setup.env):
                env_bytes += panda.SIMULATION_BYTES
            require_memory(count * env_bytes, f"collector.envs={count} with collector.steps={steps}")
        self._envs = setup.env_list(count, job.threads)
        self._uniform = UniformPolicy(setup.model.spaces.outputs)
        self._has_goals = setup.goals is not None
        self._sends_true_goals = bool(setup.goals and setup.goals.is_privileged)
        saved = next(iter(job.saved()), {})
        self._stagnation = StagnationWarning(job, config, config.env.id, saved.get("stagnation"))

    def run(self) -> Loop:
        job, steps_allowed = self._job, 0.0
        runner = EnvRunner(self._envs, self._new_seeds(len(self._envs)))
        while not job.stopping:
            if update := job.newest(PolicyUpdate):
                policy = GaussianPolicy(update.weights) if update.weights else self._uniform
                takes_part = update.collectors is None or job.index < update.collectors
                steps_allowed = (update.steps or math.inf) if takes_part else 0
            if not steps_allowed or job.unread(Transitions, "trainer") >= self._most_unread():
                yield IDLE
                continue
            steps: list[dict[str, NDArray[Any]]] = []
            while len(steps) < min(self._config.collector.steps, steps_allowed) and not job.stopping:
                steps.append(self._step(runner, policy))
                yield None
            if not job.stopping:
                self._send(steps)
                steps_allowed -= len(steps)
        self._stagnation.end()

    def close(self) -> None:
        self._envs.close()

    def state(self) -> Tree:
        return {"stagnation": self._stagnation.state()}

    def _most_unread(self) -> int:
        """Return how many messages may wait for the trainer. SAC's grow stale there, and PPO's cannot."""
        job, settings = self._job, self._config.collector
        if self._config.algorithm.name == "ppo":
            return QUEUE_LIMIT
        steps_each = STEPS_PER_STEP_IN_FLIGHT * settings.envs * settings.steps
        share = in_flight(
            FIRST_MESSAGES,
            job.counters.steps,
            steps_each=steps_each,
            index=job.index,
            count=job.count("collector"),
        )
        return min(QUEUE_LIMIT, share)

    def _step(self, runner: EnvRunner, policy: Policy) -> dict[str, NDArray[Any]]:
        """Step every environment, reset those that ended, and return one time step of `Transitions`."""
        observations, ages = runner.observations, runner.lengths.astype(np.int32)
        actions = policy.act(observations, None, self._rng).actions
        unseen = {}
        if self._sends_true_goals:
            unseen = {
                "previous_goals": self._goals("achieved_goal"),
                "desired_goals": self._goals("desired_goal"),
            }
        step = runner.step(actions)
        transition = {
            "observations": observations,
            "actions": actions,
            "rewards": step.rewards.astype(np.float32),
            "next_observations": step.observations,
            "terminated": step.terminated,
            "truncated": step.truncated,
            "ages": ages,
            "achieved_goals": self._goals("achieved_goal"),
            **unseen,
        }
        for episode in step.episodes:
            self._job.metrics.average(episode_return=episode.total_reward, episode_length=episode.steps)
            if episode.success is not None:
                self._job.metrics.average(episode_success=episode.success)
        if step.episodes:
            self._stagnation.add(episode.total_reward for episode in step.episodes)
            runner.reset(self._new_seeds(len(step.episodes)), np.flatnonzero(runner.ended).tolist())
        return transition

    def _goals(self, name: str) -> NDArray[np.float32]:
        rows = range(len(self._envs))
        return np.array([self._envs.info(row)[name] if self._has_goals else () for row in rows], np.float32)

    def _send(self, steps: list[dict[str, NDArray[Any]]]) -> None:
        columns = {name: np.array([step[name] for step in steps]) for name in steps[0]}
        # The runner has seen neither the goals nor the rewards as float32. One NaN would spoil the replay.
        require_finite(
            self._config.env.id, observations=columns["achieved_goals"], rewards=columns["rewards"]
        )
        self._job.send(Transitions(self._job.index, **columns), "trainer")

    def _new_seeds(self, count: int) -> list[int]:
        return [int(self._rng.integers(SEED_LIMIT)) for _ in range(count)]
