"""Returns of different tasks on one scale, and which model is the best."""

import math
import statistics
from collections.abc import Mapping, Set

from hpcrl.envs.construction import atari_game
from hpcrl.runtime.store.storage import Tree
from hpcrl.unizero.config import UniZeroConfig

Baselines = dict[str, tuple[float, float]]
Returns = Mapping[str, float]

# The random and the human scores of the Atari 100k benchmark (Kaiser et al. 2020).
ATARI: Baselines = {
    "alien": (227.8, 7127.7),
    "amidar": (5.8, 1719.5),
    "assault": (222.4, 742.0),
    "asterix": (210.0, 8503.3),
    "bank_heist": (14.2, 753.1),
    "battle_zone": (2360.0, 37187.5),
    "boxing": (0.1, 12.1),
    "breakout": (1.7, 30.5),
    "chopper_command": (811.0, 7387.8),
    "crazy_climber": (10780.5, 35829.4),
    "demon_attack": (152.1, 1971.0),
    "freeway": (0.0, 29.6),
    "frostbite": (65.2, 4334.7),
    "gopher": (257.6, 2412.5),
    "hero": (1027.0, 30826.4),
    "jamesbond": (29.0, 302.8),
    "kangaroo": (52.0, 3035.0),
    "krull": (1598.0, 2665.5),
    "kung_fu_master": (258.5, 22736.3),
    "ms_pacman": (307.3, 6951.6),
    "pong": (-20.7, 14.6),
    "private_eye": (24.9, 69571.3),
    "qbert": (163.9, 13455.0),
    "road_runner": (11.5, 7845.0),
    "seaquest": (68.4, 42054.7),
    "up_n_down": (533.4, 11693.2),
}
# About what random play gets, and a good return in place of a human's.
CLASSIC: Baselines = {"CartPole-v1": (22, 500), "Acrobot-v1": (-500, -100), "Pendulum-v1": (-1200, -150)}
CONTROL_SUITE = (0.0, 1000.0)


def baselines_of(config: UniZeroConfig) -> Baselines:
    """Return the returns that score 0 and 1, for the tasks that have two distinct ones."""
    found = {}
    for name in config.env.tasks:
        usual = CONTROL_SUITE if name.startswith("dm_control/") else CLASSIC.get(name)
        pair = config.eval.baselines.get(name) or usual or ATARI.get(atari_game(name) or "")
        if pair and pair[0] != pair[1]:
            found[name] = pair
    return found


def normalised(returns: Returns, baselines: Baselines) -> dict[str, float]:
    return {
        name: (returns[name] - low) / (high - low)
        for name, (low, high) in baselines.items()
        if name in returns
    }


def summary(returns: Returns, baselines: Baselines) -> dict[str, float]:
    """Return the mean and the median normalised score, if any task has baselines."""
    scores = list(normalised(returns, baselines).values())
    if not scores:
        return {}
    return {"normalised_mean": statistics.fmean(scores), "normalised_median": statistics.median(scores)}


def score(returns: Returns, baselines: Baselines) -> float:
    """Return a score that means the same in every run of these tasks.

    That is the mean normalised score of several tasks that all have baselines, and otherwise the mean return.
    """
    on_one_scale = normalised(returns, baselines) if is_normalised(returns.keys(), baselines) else returns
    return statistics.fmean(on_one_scale.values())


def is_normalised(tasks: Set[str], baselines: Baselines) -> bool:
    return len(tasks) > 1 and tasks <= baselines.keys()


class ScoreHistory:
    """What the evaluations have shown so far. `returns` has each task's latest, whatever weights it is of."""

    def __init__(self, baselines: Baselines) -> None:
        self.baselines = baselines
        self.returns: dict[str, float] = {}
        self.best_returns: dict[str, float] = {}
        self.ranges: Baselines = {}
        self.failures = 0

    def record(self, returns: Returns) -> bool:
        """Add one model's returns, and tell whether it is the best. It must have all that the best has."""
        self.returns |= returns
        for name, value in returns.items():
            low, high = self.ranges.get(name, (value, value))
            self.ranges[name] = min(low, value), max(high, value)
        tasks = self.best_returns.keys()
        if not returns or not tasks <= returns.keys():
            return False
        if self._merit(returns, tasks) < self._merit(self.best_returns, tasks):
            return False
        self.best_returns = dict(returns)
        return True

    def _merit(self, returns: Returns, tasks: Set[str]) -> float:
        """Weigh tasks equally. One without baselines is measured by its range in this run."""
        spans = {name: (low, high if high > low else low + 1) for name, (low, high) in self.ranges.items()}
        scaled = normalised(returns, spans | self.baselines)
        return math.fsum(scaled[name] for name in tasks)

    def state(self) -> Tree:
        tables: Tree = {"returns": self.returns, "best_returns": self.best_returns, "ranges": self.ranges}
        return {"failures": self.failures, **{name: list(table.items()) for name, table in tables.items()}}

    def restore(self, state: Tree) -> None:
        self.returns, self.best_returns = dict(state["returns"]), dict(state["best_returns"])
        self.ranges = {name: (low, high) for name, (low, high) in state["ranges"]}
        self.failures = state["failures"]
