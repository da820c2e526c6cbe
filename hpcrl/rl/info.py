"""`env.log`: the means of some keys of `info` over each episode, and over episodes."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hpcrl.rl.settings import logged_keys
from hpcrl.runtime.errors import UsageError, say_once
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree

EPISODES_TO_APPEAR = 100  # An environment may give a key only in rare episodes, such as those that crash.

Means = Mapping[str, float]


class HasInfos(Protocol):
    def info_values(self, key: str, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], Any]:
        """See `EnvBatch`."""


class InfoLog:
    """Averages keys of `info` over the steps of each episode in a batch of environments.

    Only the steps that give a key count, so a key of the last step alone keeps its value. A reset's `info`
    does not count, and NaN or None stands for no value.

    must_appear: warn of a key that the first episode lacks, and refuse one that the first 100 all lack.
    """

    def __init__(self, env_id: str, keys: Sequence[str], *, must_appear: bool = True) -> None:
        self.keys = list(dict.fromkeys(keys))
        self._env_id = env_id
        self._unseen = set(keys) if must_appear else set()
        self._episodes = 0
        self.begin(0)

    def begin(self, envs: int) -> None:
        """Begin an episode in each of so many environments."""
        self._sums, self._counts = np.zeros((2, envs, len(self.keys)))

    def add(self, envs: HasInfos, rows: NDArray[np.int64]) -> None:
        """Count the step that these environments have just taken."""
        for column, key in enumerate(self.keys):
            givers, values = envs.info_values(key, rows)
            if not len(givers):
                continue
            self._unseen.discard(key)
            numbers = self._numbers(key, values)
            has_value = ~np.isnan(numbers)
            self._sums[givers[has_value], column] += numbers[has_value]
            self._counts[givers[has_value], column] += 1

    def end(self, row: int, last_info: Mapping[str, Any]) -> Means:
        """Return the means of an episode that has ended, for the keys that had a value in it."""
        self._episodes += 1
        if self._unseen:
            self._report_unseen(last_info)
        columns = zip(self.keys, self._sums[row].tolist(), self._counts[row].tolist(), strict=True)
        means = {key: total / count for key, total, count in columns if count}
        self.forget([row])
        return means

    def forget(self, rows: Sequence[int]) -> None:
        self._sums[rows] = self._counts[rows] = 0

    def state(self) -> Tree:
        return {"keys": self.keys, "sums": self._sums, "counts": self._counts}

    def restore(self, state: Tree) -> None:
        if state["keys"] == self.keys:
            self._sums, self._counts = state["sums"], state["counts"]

    def _numbers(self, key: str, values: Any) -> NDArray[np.float64]:
        if isinstance(values, np.ndarray) and values.ndim == 1 and _is_real(values):
            return values.astype(np.float64)
        return np.array([self._number(key, value) for value in values])

    def _number(self, key: str, value: Any) -> float:
        if value is None:
            return math.nan
        array = np.asarray(value) if hasattr(value, "__float__") else None
        if array is None or array.size != 1 or not _is_real(array):
            shape = f" of shape {array.shape}" if array is not None and array.ndim else ""
            raise UsageError(
                f"env.log names {key}, but in {self._env_id}'s info that is of type {type(value).__name__}"
                f"{shape}, and not a number. Leave it out, or give each number a key of its own."
            )
        return float(array.item())

    def _report_unseen(self, last_info: Mapping[str, Any]) -> None:
        missing = ", ".join(key for key in self.keys if key in self._unseen)
        known = ", ".join(sorted(map(str, last_info))) or "no keys"
        if self._episodes >= EPISODES_TO_APPEAR:
            raise UsageError(
                f"env.log names {missing}, which {self._env_id}'s info has not had in {self._episodes} "
                f"episodes. The last one had {known}. Correct env.log, or give NaN where there is no value."
            )
        if self._episodes == 1:
            say_once(
                f"warning: env.log names {missing}, which {self._env_id}'s info did not have in its first "
                f"episode. The last step had {known}."
            )


def training_log(job: Job, env: Any, task: str) -> InfoLog:
    """Return the log of a task's training. A resumed run may have outgrown a key, such as one for crashes."""
    is_new = not job.saved() or "env.log" in job.changed_settings
    return InfoLog(task, logged_keys(env, task), must_appear=is_new)


def as_metrics(means: Means, prefix: str = "") -> dict[str, float]:
    return {f"{prefix}info/{key}": value for key, value in means.items()}


def mean_of_each(keys: Sequence[str], means: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    """Return each key's mean over those that have it, or None where none has, or it is not finite."""
    result: dict[str, float | None] = {}
    for key in keys:
        values = [value for one in means if (value := one.get(key)) is not None]
        result[key] = statistics.fmean(values) if values and all(map(math.isfinite, values)) else None
    return result


def _is_real(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biuf"
