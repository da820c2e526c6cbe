"""Small models, replays filled by hand, and the real trainer outside a job."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from hpcrl.runtime.comm import placement
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.job import Job, RankContext, Resume
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.budget import Counters
from hpcrl.unizero.app import APP
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.networks.model import new_model
from hpcrl.unizero.roles.trainer import Trainer
from hpcrl.unizero.tasks.task import Task

CPU = torch.device("cpu")
CHOOSING = Task.of("Choosing-v0", Box(-np.inf, np.inf, (4,)), Discrete(3))
STEERING = Task.of("Steering-v0", Box(-np.inf, np.inf, (3,)), Box(np.float32([-2, 0]), np.float32([2, 1])))
LOOKING = Task.of("Looking-v0", Box(0, 255, (16, 16, 3), np.uint8), Discrete(5))
WATCHING = Task.of("Watching-v0", Box(0, 255, (40, 36, 3), np.uint8), Discrete(5))
BOARD = Task.of("Board-v0", Box(-np.inf, np.inf, (6, 4, 2)), Discrete(3))

SMALL = "model.width=16 model.window=3 model.context=2 run.threads=1"
SMALL += " model.image_encoder=cnn model.image_channels=4 model.image_layers=1 search.samples=8"
WEIGHTS = "loss.reward=1 loss.value=0.5 loss.policy=0.7 loss.entropy=0.02 learning.clip_rewards=false"


def settings(*words):
    """Return the settings of a small model for the tasks above, without looking at any environment."""
    values = resolve.given_values(UniZeroConfig, [*SMALL.split(), *WEIGHTS.split(), *words])
    return resolve.build(UniZeroConfig, {"eval.simulations": values.get("search.simulations", 8), **values})


def run_settings(*words):
    """Return the settings of a new run of a small model, with the defaults of its real tasks."""
    return resolve.new_config(APP, resolve.given_values(UniZeroConfig, [*SMALL.split(), *words]))


def shaken(model, seed=0):
    """Move every weight, since heads start at zero and norms at one, which would hide most mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn(weight.shape, generator=generator).to(weight.device)
    return model


def random_model(config, tasks=(CHOOSING, STEERING)):
    return shaken(new_model(config.model, tasks, 0, CPU)).requires_grad_(False)


def random_steps(task, shape, rng):
    """Return observations and actions."""
    size = (*shape, *task.observation_shape)
    seen = rng.integers(256, size=size) if task.is_image else rng.normal(size=size)
    actions = task.random_actions(int(np.prod(shape)), rng)
    return seen.astype(task.spaces.input_type), actions.reshape(*shape, -1)


def segments(task, games, length, rng, *, samples=8, **columns):
    """Return random play in which each game is one episode, with `columns` in place of the random ones."""
    shape = games, length
    observations, actions = random_steps(task, shape, rng)
    made = {
        "begins": np.broadcast_to(np.arange(length) == 0, shape),
        "observation": observations,
        "action": actions,
        "reward": rng.normal(size=shape),
        "terminated": np.zeros(shape, bool),
        "policy": rng.dirichlet(np.ones(task.choices or samples), shape),
        "sampled_actions": rng.uniform(-1, 1, (*shape, samples, task.action_width)),
        "error": rng.random(shape),
    }
    return made | {name: np.reshape(values, made[name].shape) for name, values in columns.items()}


def new_job(config, checkpoint=0, changed=()):
    layout = placement.place(APP.roles, {"trainer": [0]}, [Hardware("here", 1)], config.run)
    return Job(
        RankContext(
            "unizero", config, layout, None, Resume(checkpoint, changed=frozenset(changed)), Counters()
        ),
        layout.instances[0],
        Group(),
    )


def train(config, checkpoint=0, changed=()):
    """Run the trainer in this process until its steps or updates are spent. Return it and its metrics."""
    job = new_job(config, checkpoint, changed)
    trainer = Trainer(job, config)
    finish(trainer.run())
    return trainer, job.metrics.values()
