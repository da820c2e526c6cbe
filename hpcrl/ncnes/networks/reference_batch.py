"""The observations that virtual batch normalisation measures."""

from typing import Any

import gymnasium
import numpy as np

from hpcrl.envs import atari
from hpcrl.envs.atari.seeded import Pixels

REFERENCE_CHANCE = 0.01  # That a frame of random play joins the reference batch.


def reference_batch(env: gymnasium.Env[Pixels, Any], size: int, rng: np.random.Generator) -> Pixels:
    """Return observations [size, 4, 84, 84] from random play, for virtual batch normalisation."""
    env.reset(seed=int(rng.integers(atari.SEED_LIMIT)))
    batch: list[Pixels] = []
    while len(batch) < size:
        action = rng.integers(gymnasium.spaces.flatdim(env.action_space))
        observation, _, terminated, truncated, _ = env.step(action)
        if rng.random() < REFERENCE_CHANCE * atari.FRAMES_PER_STEP:
            batch.append(observation)
        if terminated or truncated:
            env.reset()
    return np.stack(batch)
