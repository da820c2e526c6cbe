"""How training episodes stray from the search's best action, and for how long."""

import numpy as np

from hpcrl.envs.masks import Masks
from hpcrl.nn.arrays import Floats, Integers
from hpcrl.rl.rollouts import TimeStep
from hpcrl.unizero.tasks.task import Task


def draw_by_visits(shares: Floats, temperature: float, rng: np.random.Generator) -> Integers:
    """Draw an action for each row of visit shares [B, A], by the share to the power of 1 / temperature."""
    weights = ((shares / shares.max(1, keepdims=True)).astype(np.float64) ** (1 / temperature)).cumsum(1)
    return (weights <= rng.random((len(shares), 1)) * weights[:, -1:]).sum(1)


class RandomActions:
    """Epsilon-greedy whose random actions last a while, and so get somewhere (Dabney et al. 2021)."""

    def __init__(self, task: Task, envs: int, hold: float) -> None:
        self._task, self._hold = task, hold
        self._actions = np.zeros((envs, task.action_width), np.float32)
        self._left = np.zeros(envs, np.int64)  # Steps for which each random action is still kept.

    def mix(
        self, greedy: Floats, epsilon: float, rng: np.random.Generator, masks: Masks | None = None
    ) -> Floats:
        """Replace actions so that in the long run `epsilon` of them are random, and all are allowed."""
        chance = epsilon / (epsilon + self._hold * (1 - epsilon))
        begin = np.flatnonzero((self._left <= 0) & (rng.random(len(greedy)) < chance))
        self._actions[begin] = self._task.random_actions(len(begin), rng)
        self._left[begin] = rng.geometric(1 / self._hold, len(begin))
        self._left -= 1
        if masks is not None:
            forbidden = ~masks[np.arange(len(masks)), self._actions[:, 0].astype(np.int64)]
            draws = (1 + rng.random(masks.shape)) * masks
            self._actions[forbidden, 0] = draws[forbidden].argmax(1)
        return np.where(self._left[:, None] >= 0, self._actions, greedy)


class RewardedSteps:
    """Counts the steps of the episodes whose reward changes, or whose return differs from the one before.

    Other episodes say nothing of which actions are good. Epsilon falls with this count, so random actions
    last for as long as a task's rewards are rare, and no longer where they are dense.
    """

    def __init__(self, envs: int) -> None:
        self._first_rewards = np.full(envs, np.nan)
        self._is_rewarded = np.zeros(envs, np.bool_)
        self._uncounted = np.zeros(envs, np.int64)
        self._returns = np.zeros(envs)
        self._last_return: float | None = None

    def add(self, step: TimeStep) -> int:
        """Return the steps that count from now on: an episode's earlier ones too, when it first qualifies."""
        self._first_rewards = np.where(np.isnan(self._first_rewards), step.rewards, self._first_rewards)
        self._is_rewarded |= step.rewards != self._first_rewards
        self._returns = np.where(step.first, 0, self._returns + step.rewards)
        for env in np.flatnonzero(step.terminated | step.truncated):
            self._is_rewarded[env] |= self._last_return not in (None, self._returns[env])
            self._last_return = self._returns[env]
        self._uncounted += 1
        self._first_rewards[step.first] = np.nan
        self._is_rewarded[step.first], self._uncounted[step.first] = False, 0
        counted = int(self._uncounted[self._is_rewarded].sum())
        self._uncounted[self._is_rewarded] = 0
        return counted
