"""What changes as a run goes on, as functions of its counters."""

import math

from hpcrl.unizero.config.by_task import of_task
from hpcrl.unizero.config.training import CollectSettings, LearningSettings, TaskSettings

FIRST_ENTROPY_SHARE, LAST_ENTROPY_SHARE = 0.98, 0.1


def visit_temperature(settings: CollectSettings, updates: int) -> float:
    if settings.temperature_updates is None:
        return settings.temperature
    done = updates / settings.temperature_updates
    return 1.0 if done < 0.5 else 0.5 if done < 0.75 else 0.25


def epsilon(settings: CollectSettings, task: str, steps: int) -> float | None:
    """Return the share of random actions after so many `RewardedSteps`, or None if there are to be none."""
    if settings.epsilon_steps is None:
        return None
    return _between(1, settings.final_epsilon, steps / of_task(settings.epsilon_steps, task))


def learning_rate(settings: LearningSettings, updates: int, progress: float = 0.0) -> float:
    """Return the rate after these updates, with this share of the run's budget spent."""
    done = min(1, updates / settings.cosine_updates) if settings.cosine_updates else 0
    return (
        settings.rate * _between(1, settings.final_rate_share, progress) * (1 + math.cos(math.pi * done)) / 2
    )


def task_temperature(settings: TaskSettings, updates: int) -> float:
    first, last = settings.first_temperature, settings.last_temperature
    done = updates / settings.temperature_updates
    if settings.temperature_fall == "linear":
        return _between(first, last, done)
    return math.exp(_between(math.log(first), math.log(last), done))


def entropy_share(updates: int, length: int) -> float:
    """Return the share of a uniform policy's entropy that the adaptive bonus aims at."""
    return _between(FIRST_ENTROPY_SHARE, LAST_ENTROPY_SHARE, updates / length)


def sweep_is_due(per_round: float, round_number: int, update: int, updates: int) -> bool:
    """Say whether a sweep comes before this `update` of a round's `updates`, counted from 0."""
    if per_round >= 1:
        return update % max(1, int(updates / per_round)) == 0
    return per_round > 0 and update == 0 and round_number % int(1 / per_round + 1e-9) == 0


def _between(first: float, last: float, done: float) -> float:
    return first + (last - first) * min(1, done)
