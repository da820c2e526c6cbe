"""Settings that have one value for all tasks, or a dictionary of each task's."""

import contextlib
import math
from typing import Annotated, Any, TypeVar

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from hpcrl.runtime.errors import UsageError

T = TypeVar("T")


def _one_or_by_task(meaning: str, example: str, least: float = 0, most: float = math.inf) -> WrapValidator:
    """Check a value that is one for all tasks or a dictionary of each task's, with one error for both."""

    def check(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        with contextlib.suppress(ValidationError):
            value = handler(value)
            values = value.values() if isinstance(value, dict) else [value]
            if value is None or all(least <= one <= most for one in values):
                return value
        raise ValueError(f"{meaning}, or one for each task, as in {{CartPole-v1: {example}}}")

    return WrapValidator(check)


LossWeight = Annotated[
    float | dict[str, float] | None, _one_or_by_task("a loss's weight is a number of 0 or more", "0.5")
]
ClipRewards = Annotated[
    bool | dict[str, bool] | None, _one_or_by_task("learning.clip_rewards is true or false", "false")
]
Discount = Annotated[
    float | dict[str, float], _one_or_by_task("learning.discount is a number from 0 to 1", "0.99", 0, 1)
]
EpsilonSteps = Annotated[
    int | dict[str, int] | None,
    _one_or_by_task("collect.epsilon_steps is null or a whole number of 1 or more", "5000", 1),
]
ReturnSteps = Annotated[
    int | dict[str, int],
    _one_or_by_task("learning.return_steps is a whole number from 1 to 1024", "10", 1, 1024),
]


def of_task(value: T | dict[str, T] | None, task: str) -> T:
    """Return one task's value of a setting whose null a run's start has resolved."""
    if value is None:
        raise UsageError(
            f"{task} could not be made as the run was set up, so it has no defaults. Start again."
        )
    return value[task] if isinstance(value, dict) else value
