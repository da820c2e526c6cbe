"""Playing a task's training episodes, many at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.atari import EpisodicLife
from hpcrl.envs.checks import require_finite
from hpcrl.envs.construction import is_atari
from hpcrl.runtime.errors import close_or_warn
from hpcrl.runtime.world import Steps
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.planner import History, Planner
from hpcrl.unizero.search import Outcome
from hpcrl.unizero.tasks import Floats, Integers, Task, make_env

SEED_LIMIT = 2**30


@dataclass
class Harvest:
    """What one rank has played of one task in a round."""

    segments: dict[str, NDArray[Any]] = field(default_factory=dict)  # As Replay.add_segments takes them.
    steps: int = 0
    returns: list[float] = field(default_factory=list)


def draw_by_visits(shares: Floats, temperature: float, rng: np.random.Generator) -> Integers:
    weights = ((shares / shares.max(1, keepdims=True)).astype(np.float64) ** (1 / temperature)).cumsum(1)
    return (weights <= rng.random((len(shares), 1)) * weights[:, -1:]).sum(1)


class RandomActions:
    """Epsilon-greedy whose random actions last a while, and so get somewhere (Dabney et al. 2021)."""

    def __init__(self, task: Task, games: int, hold: float) -> None:
        self._task, self._hold = task, hold
        self._actions, self._left = (
            np.zeros((games, task.action_width), np.float32),
            np.zeros(games, np.int64),
        )

    def mix(self, greedy: Floats, epsilon: float, rng: np.random.Generator) -> Floats:
        """Replace actions so that in the long run `epsilon` of them are random."""
        chance = epsilon / (epsilon + self._hold * (1 - epsilon))
        begin = np.flatnonzero((self._left <= 0) & (rng.random(len(greedy)) < chance))
        self._actions[begin] = self._task.random_actions(len(begin), rng)
        self._left[begin] = rng.geometric(1 / self._hold, len(begin))
        self._left -= 1
        return np.where(self._left[:, None] >= 0, self._actions, greedy)


class Collector:
    """Games go on from round to round. One that has ended spends its next step on starting again."""

    def __init__(self, task: Task, games: int, config: UniZeroConfig) -> None:
        self._task, self._config = task, config
        self._envs = [make_env(config.env, task.id) for _ in range(games)]
        if is_atari(task.id) and config.env.options.get(task.id, {}).get("episodic_life"):
            self._envs = [EpisodicLife(env) for env in self._envs]
        self._history = History.empty(task, games, config.model.context)
        self._random = RandomActions(task, games, config.collect.hold)
        clip = config.learning.clip_rewards
        self._largest_reward = 1 if (is_atari(task.id) if clip is None else clip) else np.inf
        self._ended, self._totals = np.ones(games, np.bool_), np.zeros(games)
        self._started = False

    def collect(
        self,
        planner: Planner,
        rng: np.random.Generator,
        *,
        temperature: float,
        epsilon: float | None,
        enough: Callable[[int, Harvest], bool],
    ) -> Steps[Harvest]:
        """Step all games until `enough(steps of each, harvest)`, yielding after each step."""
        harvest, rows = Harvest(), []
        if not self._started:
            rows.append(self._start(rng))
        for length in range(1, 2**62):
            outcome = planner.search(self._history, rng)
            if epsilon is not None:
                actions = self._random.mix(outcome.actions(outcome.best), epsilon, rng)
            elif self._config.search.uses_gumbel(self._task.choices):
                actions = outcome.actions(outcome.best)
            else:
                actions = outcome.actions(draw_by_visits(outcome.policies, temperature, rng))
            rows.append(self._step(actions, outcome, harvest))
            yield None
            if enough(length, harvest):
                break
        harvest.segments = {name: np.stack([row[name] for row in rows], 1) for name in rows[0]}
        return harvest

    def close(self) -> None:
        while self._envs:  # An emulator that is still alive at exit complains of a leak.
            close_or_warn(self._envs.pop())

    def _start(self, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        task, games = self._task, len(self._envs)
        width, zeros = task.choices or self._config.search.samples, np.zeros(games, np.float32)
        offers = np.zeros((games, width, task.action_width), np.float32)
        blank = Outcome(offers, offers[..., 0], zeros.astype(np.int64), zeros, zeros)
        self._started = True
        return self._step(offers[:, 0], blank, Harvest(), rng.integers(SEED_LIMIT, size=games).tolist())

    def _step(
        self, actions: Floats, outcome: Outcome, harvest: Harvest, seeds: list[int] | None = None
    ) -> dict[str, NDArray[Any]]:
        results: list[Any] = []
        begins, taken = self._ended, self._task.env_actions(actions)
        for game, env in enumerate(self._envs):
            if begins[game]:
                results.append((env.reset(seed=seeds[game] if seeds else None)[0], 0.0, False, False))
            else:
                results.append(env.step(taken[game])[:4])
        shown, rewards, terminated, truncated = zip(*results, strict=True)
        observations, gains = self._task.observations(shown), np.array(rewards, np.float64)
        require_finite(self._task.id, observations=observations, rewards=gains)
        self._history.push(observations, actions, begins)
        self._ended = np.logical_or(terminated, truncated)
        self._totals = np.where(begins, 0, self._totals + gains)
        harvest.steps += int(np.count_nonzero(~begins))
        harvest.returns += self._totals[self._ended].tolist()
        return {
            "begins": begins,
            "observation": observations,
            "action": actions,
            "reward": gains.clip(-self._largest_reward, self._largest_reward),
            "terminated": np.array(terminated, np.bool_),
            "policy": outcome.policies,
            "error": np.abs(outcome.predicted - outcome.searched),
        } | ({} if self._task.choices else {"offers": outcome.offers})
