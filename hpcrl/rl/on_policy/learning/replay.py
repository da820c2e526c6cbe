"""A trainer's latest rollouts, from which Q-learning draws more for each batch.

Their returns are worked out again at each use (Daley and Amato 2019, arXiv:1810.09967).
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from hpcrl.envs.spaces import Spaces
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.settings import LearningSettings
from hpcrl.runtime.memory import require_memory


class Replay:
    """Keeps about `steps` steps, as rollouts of one environment each. Checkpoints leave them out."""

    def __init__(self, steps: int, ratio: int) -> None:
        self._steps, self._ratio = steps, ratio
        self._rollouts: deque[Rollout] = deque()

    @classmethod
    def of(cls, settings: LearningSettings, spaces: Spaces, frames: int, share: float) -> Self | None:
        """Return the replay of a trainer that has `share` of each batch, if the method has one."""
        if settings.method != "pqn" or not settings.replay_ratio:
            return None
        steps = math.ceil(settings.replay_steps * share)
        require_memory(steps * step_bytes(spaces, frames), f"learning.replay_steps={settings.replay_steps}")
        return cls(steps, settings.replay_ratio)

    def with_earlier(self, rollouts: Sequence[Rollout], rng: np.random.Generator) -> list[Rollout]:
        """Keep a batch's rollouts, and return them with `ratio` times as many steps drawn from all kept."""
        new = [_of_one_env(rollout, env) for rollout in rollouts for env in range(rollout.valid.shape[1])]
        self._rollouts += new
        while len(self._rollouts) > math.ceil(self._steps / len(new[0].valid)):
            self._rollouts.popleft()
        drawn = rng.integers(len(self._rollouts), size=self._ratio * len(new))
        return [*rollouts, *(self._rollouts[number] for number in drawn)]


def step_bytes(spaces: Spaces, frames: int) -> float:
    """Return about what a kept step takes, where an observation stacks so many frames that are kept once."""
    return 1.25 * sum(part.nbytes for part in spaces.parts) / frames


def _of_one_env(rollout: Rollout, env: int) -> Rollout:
    """Return a copy of one environment's steps."""
    names = "observations", "actions", "log_probs", "rewards", "terminated", "valid", "masks"
    columns = {name: getattr(rollout, name) for name in names}
    own = {name: column[:, [env]] for name, column in columns.items() if column is not None}
    if rollout.memory is not None:
        own["memory"] = rollout.memory[[env]]
    if rollout.frames is not None:
        used, numbers = np.unique(own["observations"], return_inverse=True)
        own["frames"], own["observations"] = rollout.frames[used], numbers.astype(np.int32)
    return replace(rollout, **own)
