"""Stable-Baselines3's models, and their weights under our names."""

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.logger import Logger

from tests.robot.tasks import POINT

INPUTS, ACTIONS, BATCH = 9, 3, 64


def peer(algorithm, **options):
    torch.set_num_threads(1)
    env = gymnasium.wrappers.FlattenObservation(gymnasium.make(POINT, size=ACTIONS))
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", batch_size=BATCH, **options)
    model.set_logger(Logger(None, []))
    return model


def named(prefix, module):
    return {f"{prefix}.{name}": tensor.numpy().copy() for name, tensor in module.state_dict().items()}


def assert_same(ours, theirs):
    assert {name for name in ours if not name.startswith("normalisation.")} == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=2e-5, err_msg=name)
