"""Measuring what stands still in a task's images, for the keypoint encoder."""

import contextlib

import numpy as np

from hpcrl.rl.rollouts import EnvRunner
from hpcrl.unizero.config.env import EnvSettings
from hpcrl.unizero.tasks.envs import env_list
from hpcrl.unizero.tasks.task import Background, Task

BACKGROUND_STEPS = 1000
LEAST_CHANGE = 0.1  # The share of a row's foreground that changes in a step, if the row is to be seen.


def measure_background(task: Task, settings: EnvSettings) -> Background:
    """Return the median image of some random play, which is the same on every rank.

    Rows in which things stand nearly still, like a score, are not seen. Nothing is easier to predict than
    those, so the latent loss would fill the latents with them.
    """
    rng = np.random.default_rng(0)
    with contextlib.closing(env_list(settings, task, 1)) as envs:
        runner, images = EnvRunner(envs, [0]), []
        for _ in range(BACKGROUND_STEPS):
            actions = task.random_actions(1, rng)
            if (masks := envs.masks()) is not None:
                actions[0] = rng.choice(np.flatnonzero(masks[0]))
            step = runner.step(task.decodable(actions))
            images.append(task.model_inputs(step.observations)[0].copy())
    film = np.array(images)
    median = np.median(film[::4], 0).round().astype(np.float32)
    shown = (film != median.astype(np.uint8)).any(1).sum((0, 2))
    changed = (film[1:] != film[:-1]).any(1).sum((0, 2))
    return Background(median, (changed >= LEAST_CHANGE * shown).astype(np.float32))
