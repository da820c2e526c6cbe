"""Playing deterministic episodes, and what their results say."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hpcrl.envs import spaces
from hpcrl.envs.checks import require_finite
from hpcrl.rl.scores import summarise_returns
from hpcrl.rl.statistics import wilson_interval
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.wrappers import SEED_LIMIT, Env
from hpcrl.runtime import seeds
from hpcrl.runtime.world import Steps


class Episode(NamedTuple):
    total_reward: float
    steps: int
    success: bool | None  # At its end, in tasks that report it.
    cut_short: bool


def first_seed(config: RobotConfig, purpose: str) -> int:
    """The best model was chosen on the evaluator's seeds, so `eval` scores it on others."""
    return int(seeds.stream(config.run.seed, purpose).integers(SEED_LIMIT // 2))


def play(env: Env, choose: Callable[[Any], Any], seed: int, config: RobotConfig) -> Steps[Episode]:
    """Play one episode, and yield after each step."""
    observation, info = env.reset(seed=seed)
    total, steps, over = 0.0, 0, False
    flatten = spaces.encoder(env.observation_space)
    while not over and steps < config.eval.max_steps:
        observation, reward, terminated, truncated, info = env.step(choose(observation))
        require_finite(config.env.id, observations=flatten(observation), rewards=float(reward))
        total, steps, over = total + float(reward), steps + 1, terminated or truncated
        yield None
    return Episode(total, steps, bool(info["is_success"]) if "is_success" in info else None, not over)


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    summary, count = summarise_returns(episodes), len(episodes)
    if any(episode.success is not None for episode in episodes):
        successes = sum(bool(episode.success) for episode in episodes)
        low, high = wilson_interval(successes, count)
        summary |= {"success_rate": successes / count, "success_low": low, "success_high": high}
    return summary
