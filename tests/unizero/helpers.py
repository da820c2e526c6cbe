"""Small models, replays filled by hand, and the real trainer outside a job."""

import numpy as np
import torch

from hpcrl.runtime.comm import placement
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.world import Group, finish
from hpcrl.runtime.job import Job, RankContext, Resume
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.budget import Counters
from hpcrl.unizero.app import APP
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.network.model import new_model
from hpcrl.unizero.tasks import Task
from hpcrl.unizero.training.trainer import Trainer

CPU = torch.device("cpu")
CHOOSING = Task("Choosing-v0", (4,), False, 3)
STEERING = Task("Steering-v0", (3,), False, 0, 0, (2,), (-2.0, 0.0), (2.0, 1.0))
LOOKING = Task("Looking-v0", (16, 16, 3), True, 5)
BOARD = Task("Board-v0", (6, 4, 2), False, 3)


def settings(*words):
    small = [
        "model.width=16",
        "model.window=3",
        "model.image_channels=4",
        "model.image_layers=1",
        "run.threads=1",
    ]
    return resolve.build(UniZeroConfig, resolve.given_values(UniZeroConfig, [*small, *words]))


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
    return seen.astype(task.observation_type), actions.reshape(*shape, -1)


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
        "offers": rng.uniform(-1, 1, (*shape, samples, task.action_width)),
        "error": rng.random(shape),
    }
    return made | {name: np.reshape(values, made[name].shape) for name, values in columns.items()}


def new_job(config, checkpoint=0):
    layout = placement.place(APP.roles, {"trainer": [0]}, [Hardware("here", 1)], config.run)
    return Job(
        RankContext("unizero", config, layout, None, Resume(checkpoint), Counters()),
        layout.instances[0],
        Group(),
    )


def train(config, checkpoint=0):
    """Run the trainer in this process until its steps or updates are spent. Return it and its metrics."""
    job = new_job(config, checkpoint)
    trainer = Trainer(job, config)
    finish(trainer.run())
    return trainer, job.metrics.values()
