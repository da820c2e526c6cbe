"""Greedy episodes from given start states, in environments and with a context of their own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hpcrl.envs.checks import require_finite
from hpcrl.runtime import clock, seeds
from hpcrl.runtime.errors import close_or_warn
from hpcrl.runtime.world import Steps
from hpcrl.unizero.collector import SEED_LIMIT
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.planner import History, Planner
from hpcrl.unizero.tasks import make_env

PLAYED_TOGETHER = 64


class Episode(NamedTuple):
    total_reward: float
    steps: int
    cut_short: bool


class Attempt(NamedTuple):
    """How a rank's part of an evaluation in training went."""

    returns: list[float]
    problem: str | None = None
    abandoned: bool = False  # Because the run is stopping.


def start_seeds(config: UniZeroConfig, purpose: str) -> range:
    """The best model was chosen on the evaluator's seeds, so `eval` scores it on others."""
    first = SEED_LIMIT + int(seeds.stream(config.run.seed, purpose).integers(SEED_LIMIT // 2))
    return range(first, first + config.eval.episodes)


def play(planner: Planner, config: UniZeroConfig, starts: Sequence[int]) -> Iterator[dict[int, Episode]]:
    """Play an episode from each seed. After each step, yield those that it ended, by their places."""
    task = planner.task
    with contextlib.ExitStack() as stack:
        count = min(len(starts), PLAYED_TOGETHER)
        envs = []
        for _ in range(count):
            envs.append(make_env(config.env, task.id))
            stack.callback(close_or_warn, envs[-1])
        for first in range(0, len(starts), PLAYED_TOGETHER):
            shown = [env.reset(seed=seed)[0] for env, seed in zip(envs, starts[first:], strict=False)]
            playing, totals = np.arange(len(shown)), np.zeros(len(shown))
            history = History.empty(task, len(shown), config.model.context)
            history.push(task.observations(shown), 0.0, True)
            for step in range(1, config.eval.max_steps + 1):
                actions = planner.greedy_actions(history)
                results = [
                    envs[game].step(a) for game, a in zip(playing, task.env_actions(actions), strict=True)
                ]
                observations = task.observations([result[0] for result in results])
                rewards = [float(result[1]) for result in results]
                require_finite(task.id, observations=observations, rewards=rewards)
                history.push(observations, actions, False)
                totals[playing] += rewards
                over = np.array([result[2] or result[3] for result in results], np.bool_)
                ended = over | (step == config.eval.max_steps)
                pairs = zip(playing[ended].tolist(), over[ended].tolist(), strict=True)
                yield {first + game: Episode(float(totals[game]), step, not whole) for game, whole in pairs}
                if ended.all():
                    break
                if ended.any():
                    playing = playing[~ended]
                    history.keep(~ended)


def attempt(
    planner: Planner,
    config: UniZeroConfig,
    starts: Sequence[int],
    seconds: float,
    abandon: Callable[[], bool],
) -> Steps[Attempt]:
    """Evaluate safely. The deadline is checked between steps, so a step that is stuck is still a hang."""
    deadline, returns = clock.now() + seconds, []
    try:
        for ended in play(planner, config, starts):
            returns += [episode.total_reward for episode in ended.values()]
            yield None
            if len(returns) < len(starts) and abandon():
                return Attempt([], abandoned=True)
            if len(returns) < len(starts) and clock.now() > deadline:
                return Attempt([], f"it took over {seconds:g} s")
    except Exception as error:
        return Attempt([], f"{type(error).__name__}: {error}")
    return Attempt(returns)
