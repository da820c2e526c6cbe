"""Playing a task's training episodes, many at a time."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.atari.lives import EpisodicLife
from hpcrl.envs.batch import Env, EnvList
from hpcrl.envs.construction import is_atari
from hpcrl.nn.arrays import Floats
from hpcrl.rl.episodes import completed_returns
from hpcrl.rl.info import InfoLog, Means
from hpcrl.rl.learning.penalty import FailurePenalty
from hpcrl.rl.rollouts import EnvRunner, TimeStep
from hpcrl.runtime.world import Steps
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.config.by_task import of_task
from hpcrl.unizero.roles.exploration import RandomActions, RewardedSteps, draw_by_visits
from hpcrl.unizero.search.history import History
from hpcrl.unizero.search.mcts import SearchResult
from hpcrl.unizero.search.planner import Planner
from hpcrl.unizero.tasks.envs import TRAINING_SEEDS, make_env
from hpcrl.unizero.tasks.task import Task

Row = dict[str, NDArray[Any]]  # One step of each environment, by column.


@dataclass
class Rollout:
    """What one rank has played of one task in a round."""

    segments: dict[str, NDArray[Any]] = field(default_factory=dict)  # As Replay.add_segments takes them.
    steps: int = 0
    rewarded_steps: int = 0
    returns: list[float] = field(default_factory=list)
    infos: list[Means] = field(default_factory=list)  # Of the episodes, for env.log.
    has_masks: bool = False


class Collector:
    """Plays one task in `count` environments, whose episodes go on from round to round."""

    def __init__(self, task: Task, count: int, config: UniZeroConfig, log: InfoLog | None = None) -> None:
        self._task, self._config, self._log = task, config, log
        self._envs = EnvList(task.id, self._make_env, count, task.spaces, masked=config.env.masks)
        self._runner: EnvRunner | None = None
        self._history = History.empty(task, count, config.model.context)
        self._random = RandomActions(task, count, config.collect.hold)
        self._rewarded = RewardedSteps(count)
        self._largest_reward = 1 if of_task(config.learning.clip_rewards, task.id) else np.inf

    def collect(
        self,
        planner: Planner,
        rng: np.random.Generator,
        *,
        temperature: float,
        epsilon: float | None,
        enough: Callable[[int, Rollout], bool],
    ) -> Steps[Rollout]:
        """Step all environments until `enough(steps of each, rollout)`, yielding after each step."""
        rollout, rows = Rollout(), []
        if not self._runner:
            seeds = rng.integers(TRAINING_SEEDS, size=len(self._envs)).tolist()
            discount = of_task(self._config.learning.discount, self._task.id)
            penalty = FailurePenalty.of(self._config.env, discount)
            self._runner = EnvRunner(self._envs, seeds, self._log, penalty)
            rows.append(self._first_row(self._runner.observations))
        for length in itertools.count(1):
            result = planner.search(self._history, rng)
            if epsilon is not None:
                actions = self._random.mix(result.actions(result.best), epsilon, rng, self._history.masks)
            elif self._config.search.uses_gumbel(self._task.choices):
                actions = result.actions(result.best)
            else:
                actions = result.actions(draw_by_visits(result.policies, temperature, rng))
            step = self._runner.step(self._task.decodable(actions))
            rows.append(self._row(step, actions, result))
            rollout.steps += int(np.count_nonzero(~step.first))
            rollout.rewarded_steps += self._rewarded.add(step)
            rollout.returns += completed_returns(step.episodes)
            rollout.infos += [episode.info for episode in step.episodes if episode.info]
            yield None
            if enough(length, rollout):
                break
        rollout.segments = {name: np.stack([row[name] for row in rows], 1) for name in rows[0]}
        rollout.has_masks = self._envs.gave_masks
        return rollout

    def close(self) -> None:
        self._envs.close()

    def _make_env(self) -> Env:
        settings, name = self._config.env, self._task.id
        env = make_env(settings, name)
        return EpisodicLife(env) if is_atari(name) and settings.options_of(name).get("episodic_life") else env

    def _first_row(self, observations: NDArray[Any]) -> Row:
        """Return the row of the first observations, which no action or search led to."""
        task, count = self._task, len(observations)
        zeros, false = np.zeros(count, np.float32), np.zeros(count, np.bool_)
        actions = np.zeros(
            (count, task.choices or self._config.search.samples, task.action_width), np.float32
        )
        blank = SearchResult(actions, actions[..., 0], zeros.astype(np.int64), zeros, zeros)
        return self._row(
            TimeStep(observations, np.zeros(count), false, false, ~false, []), actions[:, 0], blank
        )

    def _row(self, step: TimeStep, actions: Floats, result: SearchResult) -> Row:
        """Add a step to the history, and return it as the replay buffer takes it."""
        masks, observations = self._envs.masks(), self._task.model_inputs(step.observations)
        self._history.push(observations, actions, step.first, masks)
        row = {
            "begins": step.first,
            "observation": observations,
            "action": actions,
            "reward": step.rewards.clip(-self._largest_reward, self._largest_reward),
            "terminated": step.terminated,
            "policy": result.policies,
            "error": np.abs(result.predicted - result.searched),
        }
        if self._task.spaces.masked:
            row["mask"] = np.ones(result.policies.shape, np.bool_) if masks is None else masks
        return row if self._task.choices else row | {"sampled_actions": result.sampled_actions}
