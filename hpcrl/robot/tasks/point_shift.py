"""How a camera's keypoints and feature points move with the goal, so that hindsight can show another one.

Rendering each relabelled step again would cost far more than playing it. So some scenes are seen with two
goals each, and a quadratic is fitted to the change in each coordinate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.batch import Env
from hpcrl.nn.arrays import Floats

SCENES = 200


@dataclass(frozen=True)
class PointShift:
    centre: Floats  # [size]: the mean goal.
    spread: float  # The goals' largest standard deviation.
    coefficients: Floats  # [terms, coordinates]

    @classmethod
    def measure(cls, env: Env) -> "PointShift":
        """Fit the shift of a wrapped panda-gym task, from the same scenes every time."""
        panda: Any = env.unwrapped
        points_with_goal = env.get_wrapper_attr("points_with_goal")
        goals, changes = [], []
        for seed in range(SCENES + 1):
            env.reset(seed=seed)
            goals.append(panda.task.get_goal())
            if seed:
                changes.append(points_with_goal(goals[-1]) - points_with_goal(goals[-2]))
        centre = np.mean(goals, 0)
        terms = np.diff(_quadratic_terms(np.array(goals) - centre), axis=0)
        coefficients = np.linalg.lstsq(terms, np.array(changes), rcond=1e-6)[0]
        return cls(centre.astype(np.float32), float(np.std(goals, 0).max()), coefficients.astype(np.float32))

    def __call__(self, old_goals: Floats, new_goals: Floats) -> Floats:
        """Return what to add to the points [N, coordinates] when goals [N, size] are replaced."""
        old, new = (_quadratic_terms(goals - self.centre) for goals in (old_goals, new_goals))
        return (new - old) @ self.coefficients


def _quadratic_terms(goals: NDArray[Any]) -> NDArray[Any]:
    first, second = np.triu_indices(goals.shape[1])
    return np.hstack([goals, goals[:, first] * goals[:, second]])
