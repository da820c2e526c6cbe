"""Playing a fixed number of episodes, and what their results say."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.games import Games, is_strategy, make_games
from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.envs.checks import require_finite
from hpcrl.envs.construction import is_atari
from hpcrl.rl.scores import summarise_returns
from hpcrl.rl.statistics import wilson_interval
from hpcrl.runtime import seeds


class Episode(NamedTuple):
    total_reward: float
    steps: int
    outcome: int | None  # 1, 0 or -1, in games that report one.
    cut_short: bool


def episode_count(config: ActorCriticConfig) -> int:
    return config.eval.episodes or (
        500 if is_strategy(config.env) else 10 if is_atari(config.env.id) else 100
    )


def first_seed(config: ActorCriticConfig, purpose: str) -> int:
    """The best model was chosen on the evaluator's seeds, so `eval` scores it on others."""
    return int(seeds.stream(config.run.seed, purpose).integers(SEED_LIMIT // 2))


def games_for(config: ActorCriticConfig, episodes: int, threads: int) -> Games:
    """Return at most `actor.games`, in a number that leaves the last round about as full as the others."""
    rounds = math.ceil(episodes / config.actor.games)
    return make_games(config.env, math.ceil(episodes / rounds), threads=threads)


def play_episodes(
    choose: Callable[[NDArray[Any]], NDArray[np.int64]],
    games: Games,
    seeds: range,
    max_steps: int,
    env_id: str = "the environment",
) -> Iterator[list[Episode]]:
    """Play an episode for each seed, and after each step yield those that it ended.

    They are played in rounds of one a game. Taking whichever ended first would favour the short ones.
    """
    count = games.num_envs
    for first in seeds[::count]:
        observations, _ = games.reset(seed=first)
        playing, totals = np.arange(count) < seeds.stop - first, np.zeros(count)
        actions = np.full(count, games.single_action_space.start)  # type: ignore[attr-defined]
        for step in range(1, max_steps + 1):
            actions[playing] = choose(observations[playing])
            observations, rewards, terminated, truncated, info = games.step(actions)
            require_finite(env_id, observations=observations, rewards=rewards)
            totals += rewards
            over = terminated | truncated
            ended = np.flatnonzero(playing & (over | (step == max_steps))).tolist()
            playing[ended] = False
            yield [Episode(float(totals[game]), step, _outcome(info, game), not over[game]) for game in ended]
            if not playing.any():
                break


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    """In games with outcomes, `score` and its interval are the win rate's."""
    summary, count = summarise_returns(episodes), len(episodes)
    outcomes = [episode.outcome for episode in episodes]
    if all(outcome is None for outcome in outcomes):
        return summary
    wins, losses = outcomes.count(1), outcomes.count(-1)
    low, high = wilson_interval(wins, count)
    tally = {"wins": wins, "draws": count - wins - losses, "losses": losses, "win_rate": wins / count}
    return summary | tally | {"score": wins / count, "low": low, "high": high}


def _outcome(info: dict[str, Any], game: int) -> int | None:
    reported = "outcome" in info and ("_outcome" not in info or info["_outcome"][game])
    return int(info["outcome"][game]) if reported and info["outcome"][game] in (-1, 0, 1) else None
