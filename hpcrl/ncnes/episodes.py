"""What the players share. An episode's outcome depends on its policy and its seed, and on nothing else."""

import time
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from hpcrl.envs import atari, construction, spaces
from hpcrl.ncnes.atari_env import SeededAtari
from hpcrl.ncnes.config import EnvSettings
from hpcrl.ncnes.model import Array

MAX_STEPS = atari.MAX_FRAMES // atari.FRAMES_PER_STEP
TURN_SECONDS = 0.002  # The coordinator on the same rank answers no sooner.


@dataclass(frozen=True)
class Outcomes:
    """A row for each episode."""

    scores: Array
    steps: Array
    frames: Array  # The emulator's, with the no-ops at the start. Off Atari, the steps.
    moments: Array  # [E, 3, inputs] of its observations, where they are normalised.

    @classmethod
    def zeros(cls, count: int, watched: int = 0) -> "Outcomes":
        return cls(np.zeros(count), np.zeros(count, int), np.zeros(count, int), np.zeros((count, 3, watched)))


def make_env(settings: EnvSettings, **options: Any) -> gymnasium.Env[Any, Any]:
    if game := construction.atari_game(settings.id):
        return SeededAtari(game, settings.max_steps or MAX_STEPS, **options)
    limit = settings.max_steps or construction.find_spec(settings.id).max_episode_steps or MAX_STEPS
    return construction.make_env(settings.id, max_episode_steps=limit, disable_env_checker=True, **options)


class Turn:
    """Tells a player when to yield."""

    def __init__(self) -> None:
        self._end = time.monotonic() + TURN_SECONDS

    def is_over(self) -> bool:
        if (now := time.monotonic()) < self._end:
            return False
        self._end = now + TURN_SECONDS
        return True


def describe_spaces(env: gymnasium.Env[Any, Any]) -> tuple[list[Any], list[Any]]:
    return spaces.describe(env.observation_space, bounds=False), spaces.describe(
        env.action_space, bounds=True
    )
