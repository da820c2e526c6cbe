"""Measuring what stands still in a task's images, for keypoints."""

import contextlib
import math

import numpy as np
from numpy.typing import NDArray

from hpcrl.rl.rollouts import EnvRunner
from hpcrl.runtime import clock
from hpcrl.unizero.config.env import EnvSettings
from hpcrl.unizero.tasks.envs import env_list
from hpcrl.unizero.tasks.task import Background, Task

BACKGROUND_STEPS = 1000
LEAST_CHANGE = 0.1  # The share of a row's foreground that changes in a step, if the row is to be seen.
TRIAL_STEPS, TRIAL_SECONDS = 200, 2.0
MOST_FOREGROUND = 1000  # Pixels. Keypoints cost in proportion to them.


def has_still_background(task: Task, settings: EnvSettings) -> bool:
    """Tell whether few pixels differ from the median image, in a task that is quick enough to measure it."""
    film = _random_play(task, settings, TRIAL_STEPS, TRIAL_SECONDS)
    if len(film) < TRIAL_STEPS:
        return False
    differs = film[::10] != np.median(film[::10], 0).round().astype(np.uint8)
    return bool(differs.any(1).sum((1, 2)).mean() <= MOST_FOREGROUND)


def measure_background(task: Task, settings: EnvSettings) -> Background:
    """Return the median image of some random play, which is the same on every rank.

    Rows in which things stand nearly still, like a score, are not seen. Nothing is easier to predict than
    those, so the latent loss would fill the latents with them.
    """
    film = _random_play(task, settings, BACKGROUND_STEPS)
    median = np.median(film[::4], 0).round().astype(np.float32)
    shown = (film != median.astype(np.uint8)).any(1).sum((0, 2))
    changed = (film[1:] != film[:-1]).any(1).sum((0, 2))
    return Background(median, (changed >= LEAST_CHANGE * shown).astype(np.float32))


def _random_play(
    task: Task, settings: EnvSettings, steps: int, seconds: float = math.inf
) -> NDArray[np.uint8]:
    """Return the images of so many steps, or of those that fit in the time."""
    rng = np.random.default_rng(0)
    with contextlib.closing(env_list(settings, task, 1)) as envs:
        runner, images = EnvRunner(envs, [0]), list[NDArray[np.uint8]]()
        deadline = clock.now() + seconds
        while len(images) < steps and clock.now() < deadline:
            actions = task.random_actions(1, rng)
            if (masks := envs.masks()) is not None:
                actions[0] = rng.choice(np.flatnonzero(masks[0]))
            step = runner.step(task.decodable(actions))
            images.append(task.model_inputs(step.observations)[0].copy())
    return np.array(images)
