"""Playing whole episodes with a greedy policy."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.envs import construction
from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.envs.batch import EnvBatch, EnvList
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.policy import MaskedPolicy, Policy
from hpcrl.rl.settings import EnvSettings
from hpcrl.runtime.errors import close_or_warn
from hpcrl.runtime.seeds import stream
from hpcrl.runtime.world import Steps

ENVS_PER_RANK = 16  # In an evaluation.


class Episode(NamedTuple):
    """An episode's totals, and what its last `info` said, where the environment says it."""

    total_reward: float
    steps: int
    cut_short: bool = False  # By `max_steps`, and not by the environment.
    outcome: int | None = None  # 1, 0 or -1 for a win, a draw or a loss.
    success: bool | None = None
    frames: int | None = None  # Of an Atari emulator.

    @classmethod
    def of(cls, total_reward: float, steps: int, info: Mapping[str, Any], *, cut_short: bool) -> "Episode":
        outcome: Any = info.get("outcome")
        outcome = int(outcome) if np.ndim(outcome) == 0 and outcome in (-1, 0, 1) else None
        success = bool(info["is_success"]) if "is_success" in info else None
        frames = info.get("episode_frame_number")
        return cls(float(total_reward), int(steps), cut_short, outcome, success, frames)


def env_list(env: EnvSettings, count: int = 1) -> EnvList:
    """Return `count` environments as the settings describe them, whose observations come out flat."""
    make_env = functools.partial(construction.make_task, env.id, **env.options)
    with construction.blame_options(env.id, env.options):
        sample = make_env()
    spaces = Spaces.of(sample)
    close_or_warn(sample)
    return EnvList(env.id, make_env, count, spaces)


def episode_seeds(run_seed: int, purpose: str, count: int, *, below: int = SEED_LIMIT // 2) -> range:
    """Return consecutive seeds, of which the first is drawn under `below`.

    The best model is chosen on the seeds of the purpose 'evaluator', so the purpose 'eval' gives others.
    """
    first = int(stream(run_seed, purpose).integers(below))
    return range(first, first + count)


def run_episodes(
    policy: Policy, envs: EnvBatch, seeds: Sequence[int], max_steps: int
) -> Steps[list[Episode]]:
    """Play one episode from each seed, and return them in that order. Yields whenever `envs` does.

    They are played in rounds of one an environment. Taking whichever ended first would favour short ones.
    """
    episodes = []
    for first in range(0, len(seeds), len(envs)):
        episodes += yield from _run_round(policy, envs, seeds[first : first + len(envs)], max_steps)
    return episodes


def _run_round(policy: Policy, envs: EnvBatch, seeds: Sequence[int], max_steps: int) -> Steps[list[Episode]]:
    observations = yield from envs.reset(seeds)
    rows, totals, state = list(range(len(seeds))), np.zeros(len(seeds)), None
    episodes: dict[int, Episode] = {}
    for step in range(1, max_steps + 1):
        if isinstance(policy, MaskedPolicy):
            actions, _, state = policy.act(observations, state, None, envs.masks(rows))
        else:
            actions, _, state = policy.act(observations, state, None)
        observations, rewards, terminated, truncated = yield from envs.step(actions, rows)
        totals += rewards
        done = terminated | truncated
        if step < max_steps and not done.any():
            continue
        leaving = done | (step == max_steps)
        for place in np.flatnonzero(leaving):
            row = rows[place]
            episodes[row] = Episode.of(totals[place], step, envs.info(row), cut_short=not done[place])
        staying = np.flatnonzero(~leaving)
        if not len(staying):
            break
        rows = [rows[place] for place in staying.tolist()]
        observations, totals = observations[staying], totals[staying]
        state = None if state is None else state[staying]
    return [episodes[row] for row in range(len(seeds))]
