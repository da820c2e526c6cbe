"""The rollout that the robot's PPO drew in both releases, so that today's learner can be given that batch."""

import numpy as np

from hpcrl.rl.learning.moments import DiscountedReturns
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.rollouts import EnvRunner


class ReleasedCollector:
    """A `RolloutCollector` of one environment that uses its random stream as the releases did.

    They drew a seed for every episode and their noise in single precision, and spent no step on a reset.
    """

    def __init__(self, envs, policy, steps, rng, *, discount, **_):
        self._policy, self._steps, self._rng, self._discount = policy, steps, rng, discount
        self._runner = EnvRunner(envs, self._new_seeds())

    def collect(self, number, version):
        yield None
        runner, rows, ends = self._runner, [], []
        for _ in range(self._steps):
            observations = runner.observations
            drawn = self._policy.sample(observations, None, SinglePrecision(self._rng), None)
            step = runner.step(drawn.for_envs)
            outcome = drawn.actions, drawn.log_probs, np.float32(step.rewards), step.terminated
            rows.append((observations, *outcome, [True]))
            ends.append([bool(step.episodes)])
            if step.episodes:  # Today's rollouts hold an episode's last observation in an invalid step.
                rows.append((step.observations, *map(np.zeros_like, outcome), [False]))
                ends.append([True])
                runner.reset(self._new_seeds(), [0])
        observations, *columns = map(np.array, zip(*rows, strict=True))
        moments = self._discount and DiscountedReturns(1, self._discount).moments(columns[2], np.array(ends))
        observations = np.concatenate([observations, [runner.observations]])
        return Rollout(number, version, observations, *columns, return_moments=moments), []

    def _new_seeds(self):
        return [int(self._rng.integers(2**31))]


class SinglePrecision:
    def __init__(self, rng):
        self._rng = rng

    def standard_normal(self, shape):
        return self._rng.standard_normal(shape, np.float32).astype(np.float64)
