"""Compiling the kernels that a run will use, once a node, before its clock starts."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.config.model import ModelSettings
from hpcrl.unizero.config.training import LossSettings, ReplaySettings
from hpcrl.unizero.learning.batches import cut_batch
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.learning.replay import Replay, columns_of
from hpcrl.unizero.networks.keypoints import Keypoints
from hpcrl.unizero.search.planner import Planner
from hpcrl.unizero.tasks.task import Task


def compile_kernels(config: UniZeroConfig) -> None:
    """Search and learn once, with a toy model on blank steps."""
    task, rng = Task.of("warm-up", Box(-1, 1, (1,)), Discrete(2)), np.random.default_rng(0)
    model = ModelSettings(width=8, layers=1, heads=2, window=2, context=2, positions=config.model.positions)
    toy = UniZeroConfig(model=model, loss=LossSettings(reward=1, value=1, policy=1, entropy=0))
    learner, replay = Learner(toy, [task], torch.device("cpu")), Replay(task, ReplaySettings(capacity=4), 2)
    replay.add({name: np.ones((4, *shape), kind) for name, (shape, kind) in columns_of(task, 2).items()})
    starts, importance = replay.draw(2, rng)
    Planner(learner.model.views[0], toy).search(replay.history(starts, 2), rng)
    learner.add_gradient(0, cut_batch(replay, starts, importance, window=2, return_steps=1, discount=1), 1)
    if config.model.image_encoder == "keypoints":
        Keypoints((1, 2, 2), 1)(torch.full((1, 1, 2, 2), 255, dtype=torch.uint8)).sum().backward()
